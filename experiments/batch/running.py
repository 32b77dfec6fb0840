"""Many jobs as one run: on threads or on a Ray cluster, with one budget, one MLflow parent and shared replies."""

import contextvars
import logging
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...envs.errors import BadInput
from ...external.bridges import cluster
from ...external.files import read_record, write_record
from ...external.tracking.journal import Journal
from ...external.tracking.mlflow_group import Group
from ...external.tracking.track import claimed
from ...optimizers.core.caps import capped
from ...optimizers.core.settings import CAPS
from ...programs import BudgetSpent, Outage, RunStopped, SetupError, Usage
from ...programs.runtime.context import using
from ...programs.runtime.digest import digest
from ..config.settings import Config
from ..config.sources import load_dotenv
from ..display.progress import LOG_SECONDS
from ..display.scoring import calls
from ..display.terminal import BAD_INPUT, OUTAGE, Result, errors, hushed, plain
from ..jobs.estimate import estimate, estimate_of
from ..jobs.heartbeat import mark_failed
from ..jobs.job import Job
from ..jobs.play import optimize, play
from ..jobs.run import new_folder
from . import status

MAX_JOBS = 10_000
AT_ONCE = 4  # jobs on this machine, unless --jobs gives a number
TAKEOVER_SECONDS = 120  # how long a node waits for the lost node's hold on a job's folder to end
Outcome = dict[str, Any]  # the job's --json object, or `error` and `status`


@dataclass
class Task:
    """One job, in values that JSON can hold."""

    name: str
    settings: dict[str, Any]
    tags: dict[str, str] = field(default_factory=dict)  # for its MLflow runs
    start: bool = True  # whether the start is evaluated beside the result
    gif: bool = False
    trial: int | None = None  # its number in the study that may prune it
    folder: str = ""  # of the whole batch

    def __post_init__(self) -> None:
        self.name = re.sub(r"[^\w.=-]+", "-", self.name).strip("-.")[:120]

    @property
    def out(self) -> Path:
        return Path(self.folder, "jobs", self.name)

    def job(self) -> Job:
        config = Config.checked(self.settings | {"out": str(self.out)})
        return Job("evaluate" if config.optimizer == "none" else "optimize", config)


class Batch:
    def __init__(self, kind: str, flags: Mapping[str, Any], out: str | None) -> None:
        self.kind, self.address, self.at_once = kind, flags.get("ray"), flags.get("jobs")
        self.folder = Path(out).expanduser() if out else new_folder(kind)
        self.usage, self.failures = Usage(), {}
        self._names: list[str] = []
        self._summary: tuple[Mapping[str, float], Any] = {}, None
        if self.at_once is not None and not 1 <= self.at_once <= 1024:
            raise BadInput("--jobs must be from 1 to 1024.")
        if (self.folder / "settings.json").exists() or (
            (plan := self.folder / status.PLAN).exists() and read_record(plan, status.FORMAT, "kind")["kind"] != kind
        ):
            raise BadInput(f"{self.folder} holds a run of another command. Choose another --out.")
        if self.address:
            cluster.check(self.address)

    def check(self, tasks: Sequence[Task]) -> list[Job]:
        """Refuse whatever can be refused for free."""
        if len({task.name.lower() for task in tasks}) < len(tasks):
            raise BadInput("Two jobs would have the same folder. Give the conditions names that differ more.")
        jobs = []
        for task in tasks:
            task.folder = str(self.folder)
            try:
                jobs.append(task.job())
            except ValueError as error:
                raise BadInput(f"{error} (In the job {task.name}.)") from None
        if self.address and any(getattr(job.config, cap) for job in jobs for cap in CAPS):
            raise BadInput(f"Nodes cannot share {', '.join(CAPS)}. With --ray, limit the episodes or the cycles.")
        return jobs

    def estimate(self, jobs: Sequence[Job]) -> Result:
        return estimate_of([estimate(job) for job in jobs], self.at_once or AT_ONCE)

    @contextmanager
    def running(self, jobs: Sequence[Job], expected: int) -> Iterator[None]:
        """`jobs` stand for all that will run: each of their models must answer before anything is played."""
        different = {digest(job.config.model_dump(include={"model", "api_base", "roles"})): job for job in jobs}
        for job in () if self.address else different.values():  # a node may reach what this machine cannot
            job.connect()
        self._expected = expected
        with ExitStack() as stack:
            stack.enter_context(claimed(self.folder))
            journal = stack.enter_context(closing(Journal(self.folder / "journal.db")))
            self._group = Group(self.kind, self.folder.resolve().name, journal.id)
            if self.address:
                self._submit = stack.enter_context(cluster.cluster(self.address, _on_node))
            else:
                stack.enter_context(using(journal=journal, common=journal))
                stack.enter_context(capped(jobs[0].config, [lm for j in different.values() for lm in j.lms.values()]))
                self._submit = stack.enter_context(_threads(self.at_once or AT_ONCE))
                stack.enter_context(hushed())
            try:
                yield
            except BaseException as error:
                error.add_note(self._advice)
                self._group.end("KILLED", {})
                raise
            self._group.end("FAILED" if self.failures else "FINISHED", *self._summary)

    def run(self, tasks: Sequence[Task]) -> list[Outcome]:
        """The outcomes, in the order of the tasks. One that fails does not stop the others."""
        self.include(task.name for task in tasks)
        limit = self.at_once or len(tasks)
        waiting, outcomes, shown = list(reversed(tasks)), {}, time.monotonic()
        running: dict[Future[Outcome], Task] = {}
        while waiting or running:
            while waiting and len(running) < limit:
                task = waiting.pop()
                task.folder, task.tags = str(self.folder), task.tags | self._group.tags
                running[self._submit(asdict(task))] = task
            for future in wait(running, LOG_SECONDS, FIRST_COMPLETED).done:
                task = running.pop(future)
                lost = future.exception()  # only a cluster raises: the job has lost too many nodes
                outcomes[task.name] = {"error": str(lost)[:300], "status": OUTAGE} if lost else future.result()
                self._announce(task, outcomes[task.name])
            if time.monotonic() > shown + LOG_SECONDS:
                shown = time.monotonic()
                errors.print(plain(f"  {status.headline(status.survey(self.folder))}", "cyan"))
        return [outcomes[task.name] for task in tasks]

    def include(self, names: Iterable[str]) -> None:
        """Tell `rapoa status` of more jobs."""
        self._names += names
        plan = {"kind": self.kind, "jobs": self._names, "expected": max(self._expected, len(self._names))}
        write_record(self.folder / status.PLAN, status.FORMAT, plan)

    def summarize(self, figures: Mapping[str, float], results: Any) -> None:
        self._summary = figures, results

    def result(self, data: dict[str, Any], parts: list[Any]) -> Result:
        usage, ending = self.usage, f"`rapoa report {self.folder.resolve().name}` draws the figures."
        parts = [*parts, *(plain(f"{name} failed: {o['error']}", "red") for name, o in self.failures.items())]
        parts.append(plain(f"\n{calls(usage)} {self._advice if self.failures else ending}"))
        failed = {name: outcome["error"] for name, outcome in self.failures.items()}
        data = data | {"failed": failed, "usage": usage.model_dump(), "out": str(self.folder)}
        return Result(data, parts, max((outcome["status"] for outcome in self.failures.values()), default=0))

    @property
    def _advice(self) -> str:
        return f"Nothing is lost. To resume, run the same command with --out {self.folder}"

    def _announce(self, task: Task, outcome: Outcome) -> None:
        self.usage.add(**outcome.get("usage", {}))
        if "error" in outcome:
            self.failures[task.name] = outcome
            mark_failed(task.out, outcome["error"])
            errors.print(plain(f"{task.name} failed: {outcome['error']}", "red"))
        elif outcome.get("pruned"):
            errors.print(plain(f"{task.name}: pruned"))
        else:
            errors.print(plain(f"{task.name}: mean return {outcome.get('after', outcome)['mean_return']:.3f}"))


def perform(values: dict[str, Any]) -> Outcome:
    task = Task(**values)
    try:
        job = task.job()
        job.connect()
        with job.running(task.tags, shown=False):
            if job.command == "evaluate":
                return play(job, task.out / "gifs" if task.gif else None).data
            if task.trial is None:
                return optimize(job, task.start).data
            from .study import pruning

            return pruning(Path(task.folder), task.trial, lambda: optimize(job, task.start).data)
    except (Outage, BudgetSpent) as error:
        return {"error": str(error), "status": OUTAGE}
    except (BadInput, OSError, SetupError) as error:
        return {"error": str(error), "status": BAD_INPUT}
    except (Exception, RunStopped) as error:
        logging.getLogger("rapoa").exception("%s failed.", task.name)
        return {"error": f"{type(error).__name__}: {error}", "status": OUTAGE}


def _on_node(values: dict[str, Any]) -> Outcome:
    """SQLite is not safe between machines, so each node shares replies among its own jobs."""
    load_dotenv()
    task = Task(**values)
    if not Path(task.folder, status.PLAN).exists():
        return {"error": f"A node cannot see {task.folder}. It must be on a shared file system.", "status": BAD_INPUT}
    with claimed(task.out, TAKEOVER_SECONDS):
        pass
    with (
        closing(Journal(Path(task.folder, f"journal-{socket.gethostname()}.db"))) as common,
        using(common=common),
        hushed(),
    ):
        return perform(values)


@contextmanager
def _threads(count: int) -> Iterator[Callable[[Any], Future[Outcome]]]:
    pool = ThreadPoolExecutor(count, thread_name_prefix="job")
    try:
        yield lambda task: pool.submit(contextvars.copy_context().run, perform, task)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
