"""Gives each role of a job its model: the program's predictors, and the optimizer's helpers."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...envs.errors import BadInput
from ...external import connect
from ...external.lm.sampling import role_sampling
from ...programs.compression.guidelines import COMPRESSORS
from ...programs.runtime.allowance import listed_price
from ..config.settings import JobSettings, RoleModel
from ..config.sources import setting_name
from ..methods import METHODS
from ..tasks import Task

ALIASES = ("agent", "compressor")  # in `roles`, for all the predictors of either


class Roles:
    def __init__(self, settings: JobSettings, task: Task, helpers: Sequence[str]) -> None:
        self._settings, self._task, self._helpers = settings, task, helpers
        self._predictors = dict(task.program.named_predictors())
        self._models = {setting_name(role): model for role, model in settings.roles.items()}
        known = {*map(setting_name, self._predictors), *(role for each in METHODS.values() for role in each.helpers)}
        if unknown := self._models.keys() - {*known, *COMPRESSORS, *ALIASES}:
            roles = ", ".join([*self._predictors, *helpers])
            raise BadInput(f"roles names {min(unknown)!r}; this program's roles are {roles}.")

    def connect(self, reflection_lm: Any = None) -> dict[str, Any]:
        """Where the settings name no model, one that the user's own code has chosen is used."""
        lms, connected = {}, {}
        for role in (*self._predictors, *self._helpers):
            model, api_base, sampling = choice = self._choice(role)
            own = getattr(self._predictors.get(role), "lm", reflection_lm) or dspy.settings.lm
            if own and not (model or api_base):
                lms[role] = own.copy(**sampling) if sampling != self._usual(role) else own
                continue
            if repr(choice) not in connected:
                waits = {"patience": self._settings.patience, "timeout": self._settings.timeout}
                connected[repr(choice)] = connect(model, api_base, **waits, **sampling)
            # A helper would take the program's own model to have the program's limit on replies, and override it.
            lms[role] = connected[repr(choice)].copy() if role in self._helpers else connected[repr(choice)]
        for role, predictor in self._predictors.items():
            predictor.lm = lms[role]
        return lms

    def prices(self, lms: Mapping[str, Any]) -> dict[str | None, tuple[float, float] | None]:
        prices: dict[str | None, tuple[float, float] | None] = {
            role: self._settings.prices.get(lm.model)
            or (listed_price(lm.model) if isinstance(getattr(lm, "engine", None), str) else None)
            for role, lm in lms.items()
        }
        return prices | {None: prices.get("analyzer")}  # a rival's questions have no role

    def _usual(self, role: str) -> dict[str, Any]:
        return {} if role in self._helpers else dict(self._task.sampling)

    def _choice(self, role: str) -> tuple[str | None, Any, dict[str, Any]]:
        settings, helper = self._settings, role in self._helpers
        alias = role if helper else "compressor" if role in COMPRESSORS else "agent"
        own = self._models.get(setting_name(role)) or self._models.get(alias) or RoleModel()
        addresses = settings.api_base if own.api_base is None else own.api_base
        model = own.model or (settings.model if own.api_base is None else None)
        if model and "=" in model:  # an adapter, as NAME=FOLDER
            model = model.partition("=")[0 if addresses else 2]
        sampling = self._usual(role) | role_sampling(settings.sampling, own.sampling, helper)
        sampling = {name: value for name, value in sampling.items() if value is not None}
        return model, addresses[0] if len(addresses) == 1 else addresses, sampling
