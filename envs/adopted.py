"""A user's own environment as a `TextEnv`."""

from collections.abc import Mapping
from typing import Any

from .base import Observation, TextEnv
from .errors import BadInput

STEP_CAP = 10_000  # so that a game that never ends cannot spend without limit
MISSION = "Earn as much reward as you can."
COPIED = ("game", "about", "advice", "rules", "prompts", "size", "things")


class Adopted(TextEnv):
    """Wraps any object with Gymnasium's `reset` and `step`, whose observation is a text or has `text` and `mission`."""

    def __init__(self, env: Any) -> None:
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise BadInput(f"it gave {type(env).__name__}, which has no `reset` and `step`")
        self.env, self._inner = env, getattr(env, "unwrapped", env)
        for name in COPIED:
            setattr(self, name, getattr(self._inner, name, getattr(TextEnv, name)))
        self.step_cap = getattr(self._inner, "step_cap", None) or STEP_CAP
        if not all(isinstance(action, str) for action in self.actions):
            raise BadInput("its `actions` must be texts")
        super().__init__()

    @property
    def actions(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Read at each step, so they may change."""
        return tuple(
            getattr(self._inner, "actions", None) or getattr(getattr(self._inner, "action_space", None), "names", ())
        )

    @property
    def default_action(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return getattr(self._inner, "default_action", None) or next(iter(self.actions), "")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        result, self._mission = self.env.reset(seed=seed), getattr(self._inner, "mission", MISSION)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError("`reset` must return the observation and an info dict")
        return self._observe(result[0]), dict(result[1])

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        result = self.env.step(action if self.accepts(action) else self.default_action)
        if not (isinstance(result, tuple) and len(result) == 5):
            raise TypeError("`step` must return the observation, the reward, terminated, truncated and an info dict")
        return self._observe(result[0]), float(result[1]), bool(result[2]), bool(result[3]), dict(result[4])

    def render(self) -> Any:
        return self.env.render() if getattr(self.env, "render_mode", None) == "rgb_array" else None

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def solver_action(self) -> str | None:
        return getattr(self._inner, "solver_action", lambda: None)()

    def _observe(self, seen: Any) -> Observation:
        seen = {"text": seen} if isinstance(seen, str) else seen
        if not isinstance(seen, Mapping) or not isinstance(seen.get("text"), str):
            raise TypeError(f"an observation must be a text, or a dict with `text` and `mission`, not {seen!r:.80}")
        self._mission = str(seen.get("mission", self._mission))
        return Observation(mission=self._mission, text=seen["text"])
