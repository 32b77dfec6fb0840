"""A sweep's Optuna study. It is a file in the sweep's folder, which every node of a cluster can share."""

import itertools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from ...envs.errors import BadInput
from ...optimizers.core.events import Best, CycleBegan, Event, listening
from ...programs.runtime.digest import digest
from ...programs.runtime.stored import check_format
from ..config.settings import JobSettings, parse_names
from ..config.sources import parse_value
from ..jobs.record import Record
from ..methods import METHODS
from ..tasks import KINDS

FORMAT = 2
FILE, NAME = "study.log", "sweep"
STARTUP = 5  # trials that are drawn at random, and never pruned
WARMUP = 5  # cycles before a trial may be pruned
Space = dict[str, BaseDistribution]


class Pruned(BaseException):
    pass


def parse_space(searched: Mapping[str, Any]) -> Space:
    space: Space = {}
    for name, values in searched.items():
        low, dots, high = str(values).partition("..")
        if dots and not isinstance(values, list):
            schemas = (JobSettings, *KINDS, *(method.schema for method in METHODS.values()))
            whole = any(
                "int" in str(getattr(each.model_fields.get(name), "annotation", "")).lower() for each in schemas
            )
            try:
                ends = [(int if whole else float)(end) for end in (low, high)]
            except ValueError:
                ends = [0, 0]
            if not -math.inf < ends[0] < ends[1] < math.inf:
                raise BadInput(f"{name}={values} is not a rising range of numbers, such as 0..0.2.")
            space[name] = IntDistribution(int(ends[0]), int(ends[1])) if whole else FloatDistribution(ends[0], ends[1])
        elif choices := list(dict.fromkeys(parse_value(each) for each in parse_names(values))):
            space[name] = CategoricalDistribution(choices)
        else:
            raise BadInput(f"The search gives {name} no values. Write {name}=a,b,c or {name}=LOW..HIGH.")
    return space


def corners(space: Space) -> list[dict[str, Any]]:
    """Settings that between them hold every choice and every range's ends."""
    values = {name: _values(each) for name, each in space.items()}
    first = {name: each[0] for name, each in values.items()}
    return [first | {name: value} for name, each in values.items() for value in each]


def grid_size(space: Space) -> int | None:
    """None if there is a range."""
    grid = all(isinstance(each, CategoricalDistribution) for each in space.values())
    return math.prod(len(_values(each)) for each in space.values()) if grid else None


def _values(distribution: Any) -> list[Any]:
    return list(getattr(distribution, "choices", None) or (distribution.low, distribution.high))


def _open(folder: Path) -> tuple[optuna.Study, Callable[[int], optuna.Trial]]:
    """The study, and a function that gives its running trial of some number."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage, pruner = (
        JournalStorage(JournalFileBackend(str(folder / FILE))),
        optuna.pruners.MedianPruner(STARTUP, WARMUP),
    )
    study = optuna.create_study(
        storage=storage, study_name=NAME, direction="maximize", pruner=pruner, load_if_exists=True
    )
    study_id = storage.get_study_id_from_name(NAME)
    return study, lambda n: optuna.Trial(study, storage.get_trial_id_from_study_id_trial_number(study_id, n))


class Study:
    """Only the process that holds the sweep's folder asks and tells, so a trial that it finds running was cut off."""

    def __init__(self, folder: Path, space: Space, record: Record, seed: int) -> None:
        self._folder, self._space, self._seed = folder, space, seed
        self._about = {"search space": {name: repr(each) for name, each in space.items()}, **record.settings}
        stored = _open(folder)[0].user_attrs if (folder / FILE).exists() else {}
        check_format(folder, version := stored.get("format", FORMAT), FORMAT)
        if "about" in stored and (difference := Record(self._about, record.given).difference(stored["about"], version)):
            raise BadInput(
                f"{folder} holds a sweep with {difference}. Restore that to resume the sweep, or choose another --out."
            )

    def begin(self) -> None:
        self._study, self._trial = _open(self._folder)
        self._study.set_user_attr("format", FORMAT)
        self._study.set_user_attr("about", self._about)

    @property
    def ended(self) -> list[FrozenTrial]:
        return self._study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))

    def ask(self, number: int) -> dict[str, Any]:
        """The settings of a trial that is new or was cut off. Its draw depends on its number, so none repeats."""
        study, sampler_seed = self._study, int(digest(self._seed, number)[:7], 16)
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP, seed=sampler_seed)
        if number == len(study.get_trials(deepcopy=False)) and grid_size(self._space):
            points = itertools.product(*map(_values, self._space.values()))
            study.enqueue_trial(dict(zip(self._space, next(itertools.islice(points, number, None)), strict=True)))
        known = study.get_trials(deepcopy=False)[number:]
        trial = self._trial(number) if known and known[0].state == TrialState.RUNNING else study.ask()
        return {name: _suggested(trial, name, distribution) for name, distribution in self._space.items()}

    def tell(self, number: int, value: float | None) -> None:
        self._study.tell(number, value, TrialState.PRUNED if value is None else TrialState.COMPLETE)


def _suggested(trial: optuna.Trial, name: str, distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(name, distribution.choices)
    suggest = trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
    return suggest(name, distribution.low, distribution.high)


def pruning(folder: Path, number: int, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Do a trial's work, unless its best score falls behind the median of the finished trials at the same cycle."""
    (study, running), best = _open(folder), []
    trial, reported = running(number), study.trials[number].intermediate_values

    def hear(event: Event) -> None:
        if isinstance(event, Best):
            best[:] = [event.score]
        elif isinstance(event, CycleBegan) and best and event.cycle not in reported:
            trial.report(best[0], event.cycle)
            if trial.should_prune():
                raise Pruned

    try:
        with listening(hear):
            return work()
    except Pruned:
        return {"pruned": True}
