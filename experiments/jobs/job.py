"""A job: a task, an optimizer, their models, and the folder that lets it resume."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import dspy

from ...envs.errors import BadInput
from ...external import track
from ...external.tracking.store import tracking_uri
from ...optimizers.core.caps import capped
from ...optimizers.core.events import Event, Started, listening
from ...optimizers.core.progress import showing_progress
from ...optimizers.core.settings import ADJUSTABLE, checked
from ...programs import BudgetSpent, Outage
from ..config.campaigns import conditions_of, tasks_of
from ..config.settings import JobSettings, part_for
from ..config.sources import Layers, merged
from ..display.terminal import hushed
from ..methods import method_named
from ..tasks import Needs, Task, TaskSettings, kind_of
from .heartbeat import Heartbeat
from .models import Roles
from .owners import own_part, refuse_foreign
from .record import BUDGETS, Record, new_folder

FREE = {"patience", "timeout", "out", "optimizer", "max_errors", *ADJUSTABLE}  # may differ when a run is resumed


class Own(NamedTuple):
    """What a caller in the library holds as objects, where the command line has settings."""

    task: Task
    reflection_lm: Any = None


class Job:
    """Checks what is free to check first, and only then reaches for the models."""

    def __init__(
        self, values: Mapping[str, Any], name: str = "", needs: Needs | None = None, own: Own | None = None
    ) -> None:
        """`needs` are those of its batch, if it is in one."""
        self.settings = JobSettings.checked(part_for(JobSettings, values))
        optimizer, kind, self._own = self.settings.optimizer, TaskSettings if own else kind_of(values), own
        method = method_named(optimizer)
        refuse_foreign(values, kind, optimizer)
        values = {"num_threads" if name == "workers" else name: value for name, value in values.items()}
        self.method = method(optimizer, values)
        needs = needs or Needs(method.searches)
        needs = needs._replace(examples=0 if needs.compared else self.method.examples, prompts_only=method.prompts_only)
        if own:
            self.task = replace(own.task, program=own.task.program.deepcopy())
        else:
            self.task = checked(kind, part_for(kind, values)).task(needs)
        if self.task.budget:
            self.method = method(optimizer, values := values | {"max_episodes": self.task.budget})
        self.method.build(self.task, {})
        self.name = Path(name or self.task.name.partition("?")[0].replace(":", "-")).stem
        self.record = Record(self._recorded(), values.keys())
        self._roles = Roles(self.settings, self.task, method.helpers)
        tracking_uri()
        if self.settings.out:
            self.record.check(Path(self.settings.out).expanduser())

    def connect(self) -> None:
        self.lms = self._roles.connect(self._own and self._own.reflection_lm)

    @contextmanager
    def running(self, tags: Mapping[str, str] | None = None, shown: bool = True) -> Iterator[None]:
        """Inside, all work is journalled and tracked, and `folder` is the job's."""
        folder = Path(self.settings.out).expanduser() if self.settings.out else new_folder(self.name)
        try:
            with ExitStack() as stack:
                self.folder = stack.enter_context(track(folder, {"rapoa.task": self.task.name, **(tags or {})}))
                # For the calls that are no named predictor's, such as those of a judge in the metric.
                stack.enter_context(dspy.context(lm=dspy.settings.lm or next(iter(self.lms.values()), None)))
                stack.enter_context(listening(self._keep_settings))
                stack.enter_context(capped(self.settings, self.lms.values()))
                stack.enter_context(listening(stack.enter_context(Heartbeat(folder, self._roles.prices(self.lms)))))
                if shown:  # a batch does this for all its jobs
                    stack.enter_context(hushed())
                    stack.enter_context(showing_progress(always=True))
                yield
        except (Outage, BudgetSpent, KeyboardInterrupt) as error:
            higher = "a higher cap and " * isinstance(error, BudgetSpent)
            error.add_note(f"Nothing is lost. To resume, run the same command with {higher}--out {folder}")
            raise

    def _keep_settings(self, event: Event) -> None:
        """Not before the run starts, so that a setting that is refused can be corrected."""
        if isinstance(event, Started):
            self.record.write(self.folder)

    def _recorded(self) -> dict[str, Any]:
        settings = {"command": "optimize" if self.method.searches else "evaluate"}
        settings |= {"optimizer": self.method.name} if self.method.searches else {}
        settings |= {**self.task.record} | self.settings.model_dump(exclude=FREE)
        settings |= self.method.settings.model_dump(exclude=FREE)
        if self.method.searches:
            settings |= zip(BUDGETS, self.method.settings.limits, strict=True)
        settings |= {n: str(settings[n]) for n in ("threshold", *BUDGETS) if n in settings}  # JSON has no infinity
        return json.loads(json.dumps(settings, default=lambda value: getattr(value, "__name__", type(value).__name__)))


def single(layers: Layers, name: str = "", **fixed: Any) -> Job:
    """The job of a command that runs one. Of a campaign's file, it takes the first task and the first condition."""
    values, insisted = first_of(layers), layers.insisted
    if layers.plan.keys() & {"tasks", "conditions"} or fixed.get("optimizer") == "none":
        insisted = layers.flagged.keys()  # the file describes other jobs too
    return Job(own_part(values | fixed, insisted), name)


def first_of(layers: Layers) -> dict[str, Any]:
    if not layers.plan.keys() & {"tasks", "conditions"}:
        return layers.values | layers.plan
    logging.getLogger("rapoa").warning("This takes the first job of a campaign. `rapoa campaign` runs them all.")
    return merged(layers.base, next(iter(conditions_of(layers).values())), layers.flagged, tasks_of(layers)[0])


def require_search(job: Job) -> Job:
    if not job.method.searches:
        raise BadInput("The optimizer is none. Name another, or use `rapoa evaluate`.")
    return job
