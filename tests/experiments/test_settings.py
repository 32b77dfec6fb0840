import os
import random
from pathlib import Path

import pytest
from rapoa.experiments.config.sources import load_layers
from rapoa.experiments.jobs.job import single
from rapoa.metrics import episode_return
from rapoa.optimizers import ACON, ARC, Rival


def job_of(flags):
    return single(load_layers(flags))


def test_flags_override_yaml_which_overrides_the_environment_and_dotenv(monkeypatch):
    Path(".env").write_bytes(b"\xef\xbb\xbfRAPOA_SEED=1\r\nRAPOA_CYCLES=1\r\nRAPOA_WORKERS=1\r\nRAPOA_PATIENCE=1\r\n")
    Path("job.yaml").write_bytes(
        b"\xef\xbb\xbfWorkers: 3\r\n\r\npatience: 3\r\nAgent: Robust_CoT\r\ntest-seeds: 1; 3-4\r\n"
    )
    monkeypatch.setenv("RAPOA_CYCLES", "2")
    job = job_of({"config": "job.yaml", "patience": "4"})
    assert job.method.given == {"seed": 1, "cycles": 2, "num_threads": 3} and job.settings.patience == 4
    assert (job.task.program.name, [each.seed for each in job.task.testset]) == ("robust-cot", [1, 3, 4])


def test_training_never_meets_the_test_seeds_however_many_cycles():
    task = job_of({"protocol": "paper", "cycles": 200}).task
    training, test = ({each.seed for each in examples} for examples in (task.trainset, task.testset))
    assert len(training) >= 3620 and training.isdisjoint(test)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nSeed: 2", "twice"),
        ("a: &x [1]\nb: *x", "aliases"),
        ("[" * 50_000, "not valid"),
        ("sampling: " + "{a: " * 200 + "}" * 200, "levels deep"),
        ("roles:\n  actor:\n\tmodel: a", "tabs and spaces"),
        ("# nothing\n", "no settings"),
        ("train_seeds: 1,000-1,099", "'000-1'"),
        ("sampling:\n  temperature: 0,5", "must be a number"),
        ("#" * 200_000, "larger"),
    ],
    ids=range(9),
)
def test_ambiguous_or_endless_configs_are_refused(text, message):
    Path("job.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        job_of({"config": "job.yaml"})


CLEAN = """protocol: paper
prompts: guided
pressure: lsp
max_tokens: 20000
sampling:
  top_p: 0.5
roles:
  actor:
    sampling:
      max_tokens: 48
"""


@pytest.mark.parametrize("seed", range(10))
def test_a_config_means_the_same_however_it_was_typed(seed):
    rng, lines = random.Random(seed), []
    for line in CLEAN.replace("  ", rng.choice(["  ", "    ", "\t"])).splitlines():
        key, _, value = line.partition(":")
        if "actor" not in key:  # a role's name is matched later, against the agent's
            key = rng.choice([key, key.upper(), key.title(), key.replace("_", "-")])
        value = value and rng.choice([value, value.upper(), f' "{value.strip()}"', value.replace(" ", "\u00a0")])
        lines += [f"{key}:{value}{rng.choice(['', '  ', ' # why'])}", *[""] * rng.randrange(2)]
    Path("typed.yaml").write_bytes(rng.choice(["\n", "\r\n"]).join(lines).encode(rng.choice(["utf-8", "utf-8-sig"])))
    Path("clean.yaml").write_text(CLEAN)
    assert job_of({"config": "typed.yaml"}).record.settings == job_of({"config": "clean.yaml"}).record.settings


def test_a_roles_name_and_the_edited_module_ignore_letter_case(rapoa, serve):
    server = serve()
    words = ("--set", "roles={Actor: {sampling: {Max_Tokens: '7'}}}", "--set", "modules=ACTOR", "--set", "max_steps=1")
    assert rapoa("optimize", "smoke", "--cycles", 1, *words, "--api-base", server.url)[0] == 0
    assert 7 in {body["max_tokens"] for body in server.bodies}


def test_a_providers_own_setting_keeps_its_spelling():
    assert job_of({"set": ["sampling={topK: 3, Top-P: 9e-1}"]}).settings.sampling == {"topK": 3, "top_p": 0.9}


def test_a_line_of_ours_in_dotenv_is_never_passed_over():
    Path(".env").write_text("source other.sh\n# RAPOA_SEED: 1\nrapoa_api_key = abc\n")
    assert job_of({}).settings.seed == 0 and os.environ["RAPOA_API_KEY"] == "abc"
    for cap in ("RAPOA_MAX_COST: 5", "RAPOA_MAX_COST:5", "RAPOA_MAX_COST 5"):
        Path(".env").write_text(f"A=1\n\n{cap}\n")
        with pytest.raises(ValueError, match="Line 3"):
            job_of({})


@pytest.mark.parametrize("optimizer", [ACON, ARC, lambda *given, **settings: Rival("gepa", *given, **settings)])
def test_an_optimizer_refuses_the_settings_of_another(optimizer):
    with pytest.raises(ValueError, match="Unknown setting 'threshold'"):
        optimizer(episode_return, threshold=0.1)


@pytest.mark.parametrize("content", ["[" * 100_000, '{"a":' * 500 + "1" + "}" * 500, None], ids=range(3))
def test_an_endless_program_is_refused(rapoa, content):
    os.mkfifo("program.json") if content is None else Path("program.json").write_text(content)
    status, _, errors = rapoa("evaluate", "--program", "program.json")
    assert status == 2 and ("levels deep" if content else "not a plain file") in errors


def test_the_environment_overrides_dotenv_inside_its_values_too(monkeypatch):
    Path(".env").write_text("NODE=near\nRAPOA_MODEL=${NODE}-model\n")
    monkeypatch.setenv("NODE", "far")
    assert job_of({}).settings.model == "far-model"
