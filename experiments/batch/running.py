"""Many jobs as one run: on threads or on a Ray cluster, with one budget, one MLflow parent and shared replies."""

import contextvars
import functools
import re
import socket
import time
import traceback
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
from ...optimizers import Result
from ...optimizers.core.caps import capped
from ...optimizers.core.progress import LOG_SECONDS
from ...optimizers.core.settings import CAPS
from ...programs import RunStopped, Usage
from ...programs.runtime.context import using
from ...programs.runtime.digest import digest
from ...programs.runtime.secrets import redacted
from ..config.settings import names_of
from ..config.sources import load_dotenv
from ..display.scoring import calls
from ..display.terminal import BAD_INPUT, FAULT, OUTAGE, Output, errors, hushed, message_of, plain, status_of
from ..jobs.estimate import estimate
from ..jobs.heartbeat import mark_failed
from ..jobs.job import Job, Own
from ..jobs.owners import method_of
from ..jobs.play import optimize, play
from ..jobs.record import PLAN, new_folder, stored_command
from ..methods import METHODS
from ..tasks import Needs
from . import status

MAX_JOBS = 10_000
AT_ONCE = 4  # jobs on this machine, unless --jobs gives a number
TAKEOVER_SECONDS = 120  # how long a node waits for the lost node's hold on a job's folder to end
Outcome = dict[str, Any]  # the job's --json object, or `error` and `status`


@dataclass
class Order:
    """One job of a batch. Unless it has `own` objects, JSON can hold it."""

    name: str
    settings: dict[str, Any]
    tags: dict[str, str] = field(default_factory=dict)  # for its MLflow runs
    needs: Sequence[Any] = Needs(search=True)
    gif: bool = False
    trial: int | None = None  # its number in the study that may prune it
    folder: str = ""  # of the whole batch
    own: Own | None = None

    def __post_init__(self) -> None:
        self.name = re.sub(r"[^\w.=-]+", "-", self.name).strip("-.")[:120]

    @property
    def out(self) -> Path:
        return Path(self.folder, "jobs", self.name)

    @functools.cached_property
    def job(self) -> Job:
        return Job(self.settings | {"out": str(self.out)}, needs=Needs(*self.needs), own=self.own)


class Batch:
    def __init__(self, kind: str, out: str | Path | None, ray: str | None = None, jobs: int | None = None) -> None:
        self.kind, self.address, self.at_once = kind, ray, jobs
        self.folder = Path(out).expanduser() if out else new_folder(kind)
        self.usage, self.failures = Usage(), {}
        self._names: list[str] = []
        self._summary: tuple[Any, ...] = ()
        if self.at_once is not None and not 1 <= self.at_once <= 1024:
            raise BadInput("--jobs must be from 1 to 1024.")
        plan, single = self.folder / PLAN, stored_command(self.folder)
        held = read_record(plan, status.FORMAT, "kind")["kind"] if plan.exists() else single
        if held not in (None, kind, f"arc {kind}"):  # whose replies format 1 kept in the same place
            raise BadInput(f"{self.folder} holds a run of another command. Choose another --out.")
        if self.address:
            cluster.check(self.address)

    def check(self, orders: Sequence[Order], insisted: Mapping[str, Any] | None = None) -> list[Job]:
        """Refuse whatever can be refused for free. Each of the `insisted` settings must be of use to some job."""
        if len({order.name.lower() for order in orders}) < len(orders):
            raise BadInput("Two jobs would have the same folder. Give the conditions names that differ more.")
        searches = [order for order in orders if method_of(order.settings).searches]
        used = {name for order in orders for name in order.settings}
        used |= set() if searches else {name for method in METHODS.values() for name in names_of(method.schema)}
        for order in (searches or orders)[:1]:  # which then says whose they are
            order.settings |= {name: value for name, value in (insisted or {}).items() if name not in used}
        jobs = []
        for order in orders:
            order.folder = str(self.folder)
            try:
                jobs.append(order.job)
            except BadInput as error:
                error.add_note(f"(In the job {order.name}.)")
                raise
        if self.address and any(getattr(job.settings, cap) for job in jobs for cap in CAPS):
            raise BadInput(f"Nodes cannot share {', '.join(CAPS)}. With --ray, limit the episodes or the cycles.")
        return jobs

    def estimate(self, jobs: Sequence[Job]) -> Output:
        return estimate(jobs, self.at_once or AT_ONCE)

    @contextmanager
    def running(self, jobs: Sequence[Job], expected: int) -> Iterator[None]:
        """`jobs` stand for all that will run: each of their models must answer before anything is played."""
        different = {digest(job.settings.model_dump(include={"model", "api_base", "roles"})): job for job in jobs}
        for job in () if self.address else different.values():  # a node may reach what this machine cannot
            job.connect()
        self._expected = expected
        with ExitStack() as stack:
            stack.enter_context(claimed(self.folder))
            journal = stack.enter_context(closing(Journal(self.folder / "journal.db")))
            self._group = Group(self.kind, self.folder.resolve().name, journal.id)
            if self.address:
                start = stack.enter_context(cluster.cluster(self.address, _on_node))
                self._submit = lambda order: start(asdict(order) | {"needs": list(order.needs)})
            else:
                stack.enter_context(using(journal=journal, common=journal, listeners=()))
                lms = [lm for job in different.values() for lm in job.lms.values()]
                stack.enter_context(capped(jobs[0].settings, lms))
                self._submit = stack.enter_context(_threads(self.at_once or AT_ONCE))
                stack.enter_context(hushed())
            try:
                yield
            except BaseException as error:
                error.add_note(self._advice)
                self._group.end("KILLED")
                raise
            self._group.end("FAILED" if self.failures else "FINISHED", *self._summary)

    def run(self, orders: Sequence[Order]) -> list[Outcome]:
        """The outcomes, in the order of the orders. One that fails does not stop the others."""
        self.include(order.name for order in orders)
        limit = self.at_once or len(orders)
        waiting, outcomes, shown = list(reversed(orders)), {}, time.monotonic()
        running: dict[Future[Outcome], Order] = {}
        while waiting or running:
            while waiting and len(running) < limit:
                order = waiting.pop()
                order.folder, order.tags = str(self.folder), order.tags | self._group.tags
                running[self._submit(order)] = order
            for future in wait(running, LOG_SECONDS, FIRST_COMPLETED).done:
                order = running.pop(future)
                lost = future.exception()  # only a cluster raises: the job has lost too many nodes
                outcomes[order.name] = {"error": str(lost)[:300], "status": OUTAGE} if lost else future.result()
                self._announce(order, outcomes[order.name])
            if time.monotonic() > shown + LOG_SECONDS:
                shown = time.monotonic()
                errors.print(plain(f"  {status.headline(status.survey(self.folder))}", "cyan"))
        return [outcomes[order.name] for order in orders]

    def include(self, names: Iterable[str]) -> None:
        """Tell `rapoa status` of more jobs."""
        self._names += names
        plan = {"kind": self.kind, "jobs": self._names, "expected": max(self._expected, len(self._names))}
        write_record(self.folder / PLAN, status.FORMAT, plan)

    def summarize(self, results: Mapping[str, Result] | None, data: Any, program: Path | None = None) -> None:
        """For its MLflow run."""
        self._summary = results, data, program

    def output(self, data: dict[str, Any], parts: list[Any]) -> Output:
        usage, ending = self.usage, f"`rapoa report {self.folder.resolve().name}` draws the figures."
        parts = [*parts, *(plain(f"{name} failed: {o['error']}", "red") for name, o in self.failures.items())]
        parts.append(plain(f"\n{calls(usage)} {self._advice if self.failures else ending}"))
        failed = {name: outcome["error"] for name, outcome in self.failures.items()}
        data = data | {"failed": failed, "usage": usage.model_dump(), "out": str(self.folder)}
        statuses = {outcome["status"] for outcome in self.failures.values()}
        return Output(data, parts, FAULT if FAULT in statuses else max(statuses, default=0))

    @property
    def _advice(self) -> str:
        return f"Nothing is lost. To resume, run the same command with --out {self.folder}"

    def _announce(self, order: Order, outcome: Outcome) -> None:
        self.usage.add(**outcome.get("usage", {}))
        if "error" in outcome:
            self.failures[order.name] = outcome
            mark_failed(order.out, outcome["error"])
            errors.print(plain(f"{outcome.get('traceback', '')}{order.name} failed: {outcome['error']}", "red"))
        elif outcome.get("pruned"):
            errors.print(plain(f"{order.name}: pruned"))
        else:
            errors.print(plain(f"{order.name}: mean return {outcome.get('after', outcome)['mean_return']:.3f}"))


def perform(order: Order) -> Outcome:
    try:
        job = order.job
        job.connect()
        with job.running(order.tags, shown=False):
            if not job.method.searches:
                return play(job, order.out / "gifs" if order.gif else None).data
            if order.trial is None:
                return optimize(job).data
            from .study import pruning

            return pruning(Path(order.folder), order.trial, lambda: optimize(job, final=False).data)
    except (Exception, RunStopped) as error:
        if (code := status_of(error)) != FAULT:
            return {"error": message_of(error), "status": code}
        cause, where = redacted(f"{type(error).__name__}: {error}"), redacted(traceback.format_exc())
        return {"error": cause, "status": FAULT, "traceback": where}


def _on_node(values: dict[str, Any]) -> Outcome:
    """SQLite is not safe between machines, so each node shares replies among its own jobs."""
    load_dotenv()
    order = Order(**values)
    if not Path(order.folder, PLAN).exists():
        return {"error": f"A node cannot see {order.folder}. It must be on a shared file system.", "status": BAD_INPUT}
    with claimed(order.out, TAKEOVER_SECONDS):
        pass
    with (
        closing(Journal(Path(order.folder, f"journal-{socket.gethostname()}.db"))) as common,
        using(common=common),
        hushed(),
    ):
        return perform(order)


@contextmanager
def _threads(count: int) -> Iterator[Callable[[Any], Future[Outcome]]]:
    pool = ThreadPoolExecutor(count, thread_name_prefix="job")
    try:
        yield lambda order: pool.submit(contextvars.copy_context().run, perform, order)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
