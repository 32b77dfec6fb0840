"""Every model in the quick tests is scripted."""

import json
import os
import re
import socket
import time
from contextlib import ExitStack

import dspy
import pytest
import urllib3
from rapoa.experiments.cli import main as cli
from rapoa.external.lm.chat_server import completion

from tests.fakes.scripted import reply, scripted_answer, scripted_lm
from tests.fakes.server import ChatServer


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """One for all tests, since MLflow takes seconds to create its tables."""
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch, store):
    """Each test has its own folder, environment and MLflow experiment."""
    saved = dict(os.environ)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rapoa.external.lm.models.Model._quiet_until", 0.0)
    monkeypatch.setattr("rapoa.programs.runtime.terms._learned", {})
    for name in [name for name in os.environ if name.startswith("RAPOA_")]:
        del os.environ[name]
    os.environ.update(MLFLOW_TRACKING_URI=store, MLFLOW_EXPERIMENT_NAME=tmp_path.name)
    yield
    os.environ.clear()
    os.environ.update(saved)


@pytest.fixture
def model():
    """`model(script)` configures a scripted LM, and returns the list of its (system, question, seed) requests."""
    with ExitStack() as stack:

        def use(script=reply):
            requests = []

            def recorded(*request):
                requests.append(request)
                return script(*request)

            stack.enter_context(dspy.context(lm=scripted_lm(recorded)))
            return requests

        yield use


@pytest.fixture
def serve():
    """`serve(answer)` starts a server on loopback, whose `bodies` are the requests that it has had."""
    with ExitStack() as stack:

        def start(answer=scripted_answer, models=("scripted",), **options):
            def recorded(body):
                server.bodies.append(body)
                return answer(body)

            server = ChatServer(recorded, models, **options)
            server.bodies = []
            return stack.enter_context(server)

        yield start


@pytest.fixture
def hostile(serve):
    """A server whose summaries, plans and edits hold markup of every kind."""

    def answer(body):
        text = scripted_answer(body).body["choices"][0]["message"]["content"]
        markup = f"=1+1 <img src={beacon}> ![x]({beacon}) <script>x</script> \\input{{x}} [/bold] \x1b[2J"
        return completion(re.sub(r", note|Reach the|^The ", lambda found: f"{markup} {found[0]}", text))

    server = serve(answer, ["scripted", "other"])
    server.beacon = beacon = f"{server.url}/beacon"
    return server


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def wait_for():
    """Waits until a function gives true, or an address answers, for as long as a process runs."""

    def answers(url):
        try:
            return urllib3.request("GET", url, retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def wait(condition, process):
        deadline = time.monotonic() + 600
        while not (answers(condition) if isinstance(condition, str) else condition()):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)

    return wait


@pytest.fixture
def rapoa(capsys):
    """Runs the command line in this process, and gives its status, its output (parsed if JSON) and its errors."""

    def run(*words):
        capsys.readouterr()
        try:
            status = cli.run([str(word) for word in words])
        except SystemExit as ending:
            status = ending.code
        output, errors = capsys.readouterr()
        return status, json.loads(output) if "--json" in words and output else output, errors

    return run


@pytest.fixture
def logged():
    """The MLflow client, with this test's runs and traces."""

    def read():
        from rapoa.external.tracking.store import open_experiment, tracking_uri

        client, experiment = open_experiment(tracking_uri())
        return client, client.search_runs([experiment]), client.search_traces(locations=[experiment], max_results=500)

    return read
