"""A user's own environment, or any of Gymnasium's, as a `TextEnv`."""

import enum
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import gymnasium
from gymnasium.spaces import Discrete

from .base import Observation, TextEnv
from .errors import BadInput

STEP_CAP = 10_000  # so that a game that never ends cannot spend without limit
MISSION = "Earn as much reward as you can."
COPIED = {"game": str, "about": str, "advice": str, "rules": str, "agent": str, "prompts": Mapping, "size": Integral}
COPIED |= {"free": bool, "metadata": dict}
PROBED = 4  # actions, and steps with each, to find out whether an environment takes names or numbers
_TAKES_NUMBERS: dict[Any, bool] = {}


class Adopted(TextEnv):
    """Wraps any object with Gymnasium's `reset` and `step`.

    An attribute is that of the outermost wrapper that has it. `words` is asked last: it knows a game that does not
    describe itself.
    """

    def __init__(self, env: Any, words: Any = None) -> None:
        if not (hasattr(env, "reset") and hasattr(env, "step")):
            raise BadInput(f"it gave {type(env).__name__}, which has no `reset` and `step`")
        self.env, self._layers = env, [env]
        while isinstance(self._layers[-1], gymnasium.Wrapper):
            self._layers.append(self._layers[-1].env)
        self._inner = getattr(env, "unwrapped", env)
        self._space = space if isinstance(space := self._found("action_space"), Discrete) else None
        self._remapped = any(isinstance(layer, gymnasium.ActionWrapper) for layer in self._layers)
        self._layers += [self._inner, words if words and space is self._inner.action_space else None]
        self._numbered = self._numbered_actions()
        self._words = self._layers[-1] = self._layers[-1] if self._numbered and not self._remapped else None
        for name, kind in COPIED.items():
            if isinstance(value := self._found(name), kind):
                setattr(self, name, value)
        limit = getattr(self._found("spec"), "max_episode_steps", None)
        self.step_cap = self._found("step_cap", self._layers[:-1]) or limit or self._found("step_cap") or STEP_CAP
        self.render_mode = self._found("render_mode")
        if not all(isinstance(action, str) for action in self.actions):
            raise BadInput("its `actions` must be texts, unless its action space is `Discrete`")
        super().__init__()

    @property
    def actions(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Read at each step, so they may change."""
        return self._numbered or _listed(self._found("actions")) or _listed(self._names_of_space())

    @property
    def default_action(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        own = self._found("default_action")
        return next(iter(self.actions), "") if own in (None, "") else self._named(own)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        result = self.env.reset(seed=seed, **{"options": options} if isinstance(self._inner, TextEnv) else {})
        self._mission = self._found("mission") or MISSION
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError("`reset` must return the observation and an info dict")
        return self._observe(result[0]), dict(result[1])

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        action = action if self.accepts(action) else self.default_action
        result = self.env.step(self._first + self._numbered.index(action) if self._numbered else action)
        if not (isinstance(result, tuple) and len(result) == 5):
            raise TypeError("`step` must return the observation, the reward, terminated, truncated and an info dict")
        seen, reward, terminated, truncated, info = result
        if self._words and "won" not in info and "is_success" not in info:
            info = {**info, "won": bool(terminated and self._words.won(reward))}
        return self._observe(seen), float(reward), bool(terminated), bool(truncated), dict(info)

    def render(self) -> Any:
        with suppress(NotImplementedError):  # Gymnasium's own
            return self._called("render")

    def close(self) -> None:
        self._called("close")

    def finish(self) -> tuple[float, dict[str, Any]]:
        return self._called("finish") or super().finish()

    def possible_actions(self) -> tuple[str, ...]:
        return tuple(map(self._named, _listed(self._called("possible_actions")))) or self.actions

    @property
    def searchable(self) -> bool:
        owner = next((layer for layer in self._layers if hasattr(layer, "winning_actions")), None)
        return owner is not None and getattr(owner, "searchable", True)

    def winning_actions(self) -> tuple[str, ...]:
        return tuple(map(self._named, _listed(self._called("winning_actions"))))

    def gist(self, mission: str, scene: str) -> str:
        return self._called("gist", mission, scene) or ""

    def solver_action(self) -> str | None:
        return None if (action := self._called("solver_action")) is None else self._named(action)

    def _found(self, name: str, layers: Iterable[Any] = ()) -> Any:
        values = (getattr(layer, name, None) for layer in layers or self._layers)
        return next((value for value in values if value is not None), None)

    def _called(self, name: str, *arguments: Any) -> Any:
        return method(*arguments) if callable(method := self._found(name)) else None

    def _names_of_space(self) -> Any:
        return getattr(self._found("action_space"), "names", None)

    @property
    def _first(self) -> int:
        return int(self._space.start) if self._space else 0

    def _named(self, action: Any) -> str:
        return self._numbered[int(action) - self._first] if self._numbered and not isinstance(action, str) else action

    def _numbered_actions(self) -> tuple[str, ...]:
        """The names of a `Discrete` space's actions, in their order; none if `step` takes texts."""
        if self._space is None:
            return ()
        size, own = int(self._space.n), _listed(self._found("actions"))
        texts = own if all(isinstance(action, str) for action in own) else ()
        given = self._found("action_names", self._layers[:-1]) or self._called("get_action_meanings")
        known = None if self._remapped else self._found("action_names")
        names = texts or _listed(given) or _listed(self._names_of_space()) or _listed(known)
        names = tuple(map(str, names or range(self._first, self._first + size)))
        if len(set(names)) != size or len(names) != size:
            if texts:
                return ()
            raise BadInput(f"its {size} actions need as many different names, not {', '.join(names):.80}")
        plain = all(type(layer).__module__.startswith("gymnasium.") for layer in self._layers[:-1])
        if (plain and not self._remapped) or (given and not texts):
            return names
        key = (names, *map(type, self._layers))
        if key not in _TAKES_NUMBERS:
            # A wrapper that takes texts often keeps the `Discrete` space of what it wraps, so only playing tells.
            by_name = self._outcomes(names)
            _TAKES_NUMBERS[key] = by_name < 2 and self._outcomes(range(self._first, self._first + size)) > by_name
        return names if _TAKES_NUMBERS[key] else ()

    def _outcomes(self, actions: Any) -> int:
        """How many of these actions can be told apart, up to 2; 0 if they are refused."""
        outcomes = set()
        try:
            for action in actions[:PROBED]:
                self.env.reset(seed=0)
                record = []
                while len(record) < PROBED and not (record and any(record[-1][2:])):
                    record.append(self.env.step(action)[:4])
                outcomes.add(repr(record))
                if len(outcomes) == 2:
                    break
        except Exception:
            return 0
        return len(outcomes)

    def _observe(self, seen: Any) -> Observation:
        seen = {"text": seen} if isinstance(seen, str) else seen
        if not isinstance(seen, Mapping) or not isinstance(seen.get("text"), str):
            seen = {**(seen if isinstance(seen, Mapping) else {}), "text": self._worded(seen)}
        self._mission = str(seen.get("mission", self._mission))
        return Observation(mission=self._mission, text=seen["text"])

    def _worded(self, seen: Any) -> str:
        if self._words and self._found("observation_space") is self._inner.observation_space:
            return self._words.scene(seen)
        if self.render_mode is None and "ansi" in self.metadata.get("render_modes", ()):
            self.render_mode = self._inner.render_mode = "ansi"
        if self.render_mode != "ansi":
            raise TypeError(
                "an observation must be a text, or a dict with `text` and `mission`, unless the environment renders "
                f"as `ansi`; it was {seen!r:.80}"
            )
        drawn = self.env.render()
        drawn = drawn if isinstance(drawn, str) else drawn.getvalue()
        # Colour is often all that marks the player's place.
        marked = re.sub(r"\x1b\[[\d;]*[1-9][\d;]*m([^\x1b\n]+)\x1b\[0*m", r"[\1]", drawn)
        return re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", marked).strip("\n")


def _listed(items: Any) -> tuple[Any, ...]:
    """Actions as people keep them: in a sequence, an enumeration, or a dict of names by number."""
    if isinstance(items, enum.EnumType):
        return tuple(member.name.lower().replace("_", " ") for member in items)  # pyright: ignore
    if isinstance(items, Mapping) and all(isinstance(key, Integral) for key in items):
        return tuple(items[key] for key in sorted(items))
    return tuple(items) if isinstance(items, Iterable) else ()
