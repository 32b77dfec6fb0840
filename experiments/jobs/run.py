"""A run: a program with its models, and the folder that lets it resume."""

import itertools
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...external import connect, track
from ...external.files import read_record, write_record
from ...external.tracking.store import tracking_uri
from ...optimizers.core.caps import capped
from ...optimizers.core.events import Event, Started, listening
from ...optimizers.core.settings import ADJUSTABLE
from ...programs import BudgetSpent, Outage
from ...programs.compression.guidelines import COMPRESSORS
from ...programs.runtime.allowance import listed_price
from ...programs.runtime.digest import digest
from ..config.settings import Config, RoleModel
from ..config.sources import setting_name
from ..display.progress import Monitor
from ..display.terminal import hushed
from .heartbeat import Heartbeat

FORMAT = 1  # of settings.json
HELPERS = ("analyzer", "mutator")
ALIASES = ("agent", "compressor")  # in `roles`, for all the predictors of either
FREE = {"patience", "timeout", "out", "program", *ADJUSTABLE}  # may differ when a run is resumed
BUDGETS = ("cycles", "max_episodes")  # may only be raised
DEFAULTS = json.loads(Config().model_dump_json())  # what a folder ran with, if it predates a setting


class Run:
    """Checks what is free to check first, and only then reaches for the models."""

    def __init__(self, command: str, config: Any, name: str, agent: Any, helpers: Sequence[str]) -> None:
        self.command, self.config, self.name, self.agent, self._helpers = command, config, name, agent, helpers
        tracking_uri()
        self._roles = [*dict(agent.named_predictors()), *helpers]
        self._models = {setting_name(role): model for role, model in config.roles.items()}
        if unknown := self._models.keys() - {*map(setting_name, self._roles), *HELPERS, *COMPRESSORS, *ALIASES}:
            raise BadInput(f"roles names {min(unknown)!r}; this agent's roles are {', '.join(self._roles)}.")
        if config.out:
            self._check_unchanged(Path(config.out).expanduser())

    def connect(self) -> None:
        chosen = {role: self._chosen(role) for role in self._roles}
        connected = {repr(model): model for model in chosen.values()}
        lms = {key: self._connect(model) for key, model in connected.items()}
        self.lms = {role: lms[repr(model)] for role, model in chosen.items()}
        for role, predictor in self.agent.named_predictors():
            predictor.lm = self.lms[role]

    @contextmanager
    def running(self, tags: Mapping[str, str] | None = None, shown: bool = True) -> Iterator[None]:
        """Inside, all work is journalled and tracked, and `folder` is the run's."""
        folder = Path(self.config.out).expanduser() if self.config.out else new_folder(self.name)
        try:
            with ExitStack() as stack:
                self.folder = stack.enter_context(track(folder, tags))
                stack.enter_context(listening(self._keep_settings))
                stack.enter_context(capped(self.config, self.lms.values()))
                stack.enter_context(hushed() if shown else nullcontext())  # a batch does that for all its jobs
                for watcher in [Heartbeat(folder, self._prices()), *([Monitor()] if shown else [])]:
                    stack.enter_context(listening(stack.enter_context(watcher).hear))
                yield
        except (Outage, BudgetSpent, KeyboardInterrupt) as error:
            higher = "a higher cap and " * isinstance(error, BudgetSpent)
            error.add_note(f"Nothing is lost. To resume, run the same command with {higher}--out {folder}")
            raise

    def _keep_settings(self, event: Event) -> None:
        """Not before the run starts, so that a setting that is refused can be corrected."""
        if isinstance(event, Started):
            write_record(self.folder / "settings.json", FORMAT, {"settings": self.record()})

    def _prices(self) -> dict[str | None, tuple[float, float] | None]:
        prices: dict[str | None, tuple[float, float] | None] = {
            role: self.config.prices.get(lm.model) or (listed_price(lm.model) if isinstance(lm.engine, str) else None)
            for role, lm in self.lms.items()
        }
        return prices | {None: prices.get("analyzer")}  # a rival's questions have no role

    def _chosen(self, role: str) -> RoleModel:
        alias = None if role in self._helpers else "compressor" if role in COMPRESSORS else "agent"
        return self._models.get(setting_name(role)) or self._models.get(alias or role) or RoleModel()

    def _connect(self, role: RoleModel) -> dspy.LM:
        config = self.config
        addresses = config.api_base if role.api_base is None else role.api_base
        api_base = addresses[0] if len(addresses) == 1 else addresses
        model = role.model or (config.model if role.api_base is None else None)
        if model and "=" in model:  # an adapter, as NAME=FOLDER
            model = model.partition("=")[0 if api_base else 2]
        sampling = config.sampling | role.sampling
        return connect(model, api_base, patience=config.patience, timeout=config.timeout, **sampling)

    def record(self) -> dict[str, Any]:
        settings = self.config.model_dump(exclude=FREE) | {"command": self.command}
        settings |= zip(BUDGETS, self.config.limits, strict=True)
        settings |= {n: str(settings[n]) for n in ("threshold", *BUDGETS) if n in settings}  # JSON has no infinity
        if self.config.program or getattr(self.config, "guidelines", None):
            settings["program"] = digest(self.agent.dump_state())
        return json.loads(json.dumps(settings, default=str))

    def _check_unchanged(self, folder: Path) -> None:
        if (folder / "plan.json").exists():
            raise BadInput(f"{folder} holds a comparison, a sweep or a campaign. Choose another --out.")
        if not (file := folder / "settings.json").exists():
            return
        old = read_record(file, FORMAT, "settings")["settings"]
        new = self.record()
        for name in ("command", "program", *new):
            was, now = old.get(name, DEFAULTS.get(name)), new.get(name)
            if was != now and not (name in BUDGETS and float(str(now)) > float(str(was))):
                raise BadInput(
                    f"{folder} holds a run with {name} = {str(was)[:80]}, not {str(now)[:80]}. "
                    "Restore that setting to resume the run, or choose another --out."
                )


def new_folder(name: str) -> Path:
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())
