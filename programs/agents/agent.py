"""The one episode loop, which every agent shares."""

import asyncio
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import dspy
from dspy.utils.exceptions import AdapterParseError

from ...envs import Observation, TextEnv, make
from ...envs.base import ending_of, facts_of
from ...envs.errors import BadInput
from ...envs.registry import constants
from ...prompts import load, style_of
from ..compression.context import Compression
from ..compression.guidelines import COMPRESSORS
from ..records import Ending, Step, Trajectory
from ..runtime.adapter import LeanAdapter
from ..runtime.calls import own_scope
from ..runtime.context import current, using
from ..runtime.failures import Overflow, blaming, stop_for
from ..runtime.instructions import prompts_of, with_prompts
from ..runtime.scope import Scope
from ..runtime.stored import check_format
from .starting import prompt_for

FORMAT = 2  # of the "rapoa" entry in a saved program; one without compression is still written as 1
GIVE_UP = "done"
LONGEST_MEMO = 64  # steps of history; with more, no situation comes again


class Agent(dspy.Module):
    """`agent(env=NAME, seed=3)` plays an episode and returns `trajectory` and `reward`."""

    name: ClassVar[str]
    adapter: ClassVar[type[LeanAdapter]] = LeanAdapter
    reply_tokens: ClassVar[int] = 512  # unless its model sets max_tokens
    compression: Compression | None = None
    may_give_up: ClassVar[bool] = False
    forgets: ClassVar[bool] = False  # whether it decides by the last `window` + 1 steps alone; not inherited

    def __init__(self, window: int = 0, max_steps: int | None = None) -> None:
        super().__init__()
        self.configure(window, max_steps)

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", f"{cls.__module__}:{cls.__name__}")

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        """The fields of the step that the agent fills in: `action`, and any of `summary`, `plan`, `parse_failed`."""
        raise NotImplementedError

    def for_env(self, env: str) -> Self:
        """This agent, or a copy in which each prompt that has not been edited is that environment's."""
        changes = {
            name: text
            for name, own in prompts_of(self).items()
            if (style := style_of(name, own)) and (text := prompt_for(constants(env), style, name)) != own
        }
        return with_prompts(self, changes) if changes else self

    def forward(self, env: str, seed: int) -> dspy.Prediction:
        scope = current().scope or own_scope(env, seed, self.dump_state())
        game = make(env)
        try:
            with using(scope=scope):
                return outcome(self.for_env(env)._play(game, env, seed, scope))
        finally:
            with blaming(env, seed):
                game.close()

    async def aforward(self, env: str, seed: int) -> dspy.Prediction:
        return await asyncio.to_thread(self.forward, env, seed)

    def _play(self, game: TextEnv, env: str, seed: int, scope: Scope) -> Trajectory:
        steps: list[Step] = []
        decided: dict[Any, tuple[Step, int, int]] = {}
        ending: Ending = "step_cap"
        with blaming(env, seed):
            usual = game.actions
            observation, info = game.reset(seed=seed)
            now, mission = seen(observation, info), observation["mission"]
        while len(steps) != (self.max_steps or game.step_cap):
            try:
                step = self._act_once(game, observation["mission"], now, steps, scope, decided)
            except Overflow:
                if not (self.compression and steps):
                    raise
                ending = "overflow"  # what compression is there to prevent, and so a result
                break
            varied = {
                "mission": "" if observation["mission"] == mission else observation["mission"],
                "offered": () if game.actions == usual else game.actions,
            }
            if _gives_up(game, step.action):
                steps.append(step.model_copy(update=varied))
                ending = "gave_up"
                break
            with blaming(env, seed):
                observation, reward, terminated, truncated, info = game.step(step.action)
                if not math.isfinite(reward := float(reward)):
                    raise BadInput(f"a reward was {reward}")
                now = seen(observation, info)
            steps.append(step.model_copy(update=varied | {"reward": reward, "blocked": bool(info.get("blocked"))}))
            if terminated or truncated:
                ending = "terminated" if terminated else "truncated"
                break
        if ending not in ("terminated", "truncated"):
            with blaming(env, seed):
                reward, more = game.finish()
            info, steps[-1] = info | more, steps[-1].model_copy(update={"reward": steps[-1].reward + reward})
        won, progress = ending_of(info)
        return Trajectory(
            env=env,
            seed=seed,
            mission=mission,
            steps=(*steps,),
            ending=ending,
            won=won,
            progress=progress,
            report=str(info.get("report", "")),
        )

    def act(self, game: TextEnv, mission: str, seen: Step, past: Sequence[Step]) -> Step:
        """One decision. A reply with no usable action becomes the game's default action, and is flagged."""
        try:
            with dspy.context(
                adapter=self.adapter({"action": game.actions}, temperature=0, max_tokens=self.reply_tokens)
            ):
                decide = functools.partial(self.compression.decide, self) if self.compression else self.decide
                decision = dict(decide(mission, seen, past))
        except AdapterParseError:
            decision = {"action": "", "parse_failed": True}
        except dspy.LMError as error:
            raise stop_for(error) from None
        if not game.accepts(decision["action"]) and not (self.may_give_up and _gives_up(game, decision["action"])):
            decision |= {"action": game.default_action, "parse_failed": True}
        return Step(scene=seen.scene, facts=seen.facts, **decision)

    def _act_once(
        self,
        game: TextEnv,
        mission: str,
        seen: Step,
        past: list[Step],
        scope: Scope,
        decided: dict[Any, tuple[Step, int, int]],  # a step, its calls and their tokens
    ) -> Step:
        """Agents often go round in circles. Where every call would be reused, so is the whole decision.

        The episode is still played to its end, since a circle cannot be told from a wait that will be paid.
        """
        if self.compression or not vars(type(self)).get("forgets") or self.window > LONGEST_MEMO:
            return self.act(game, mission, seen, past)
        situation = (mission, game.actions, seen, *past[-self.window - 1 :])
        if known := decided.get(situation):
            scope.count(reused=known[1], reused_tokens=known[2])
            return known[0]
        calls, tokens, unshared = scope.calls, scope.usage.tokens, scope.unshared
        step = self.act(game, mission, seen, past)
        if scope.calls > calls and scope.unshared == unshared:
            decided[situation] = step, scope.calls - calls, scope.usage.tokens - tokens
        return step

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        about = {"format": 1, "agent": self.name, "history": self.window, "max_steps": self.max_steps}
        about |= {"format": FORMAT, "compression": self.compression.model_dump()} if self.compression else {}
        # A predictor's own LM is left out: DSPy would save its headers, and load it without its endpoint.
        return {"rapoa": about} | {name: s | {"lm": None} for name, s in super().dump_state(json_mode).items()}

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        about = state.get("rapoa")
        check_format("The program", about["format"] if about else 1, FORMAT)
        kinds = [vars(kind).get("name", "").rpartition(":")[2] for kind in type(self).__mro__]
        if about and about["agent"].rpartition(":")[2] not in kinds:
            raise BadInput(f"The program was saved from a {about['agent']} agent, not a {self.name} agent.")
        if about and about.get("compression"):
            self.compress(Compression(**about["compression"]))
        super().load_state(state, allow_unsafe_lm_state=allow_unsafe_lm_state)
        if about:
            self.configure(about["history"], about["max_steps"])

    def compress(self, compression: Compression) -> None:
        """Gain or lose compressors as needed. A new one has the naive guideline."""
        self.compression = compression
        for name, (signature, _) in COMPRESSORS.items():
            if name not in compression.compressors:
                vars(self).pop(name, None)
            elif name not in vars(self):
                setattr(self, name, dspy.Predict(signature.with_instructions(load(f"acon/{name}"))))

    def configure(self, window: int, max_steps: int | None) -> None:
        if not isinstance(window, int) or window < 0:
            raise BadInput(f"history must be a whole number, 0 or more, not {window!r}.")
        if max_steps is not None and (not isinstance(max_steps, int) or max_steps < 1):
            raise BadInput(f"max_steps must be a whole number, 1 or more, not {max_steps!r}.")
        self.window, self.max_steps = window, max_steps  # `history` is DSPy's own attribute


def outcome(trajectory: Trajectory) -> dspy.Prediction:
    return dspy.Prediction(trajectory=trajectory, reward=trajectory.total_reward)


def fitted(program: Any, examples: Sequence[dspy.Example]) -> Any:
    """An agent with the starting prompts of its examples' game. Any other program is returned as it is."""
    return program.for_env(examples[0].env) if isinstance(program, Agent) and examples else program


def seen(observation: Observation, info: dict[str, Any]) -> Step:
    """A step that is yet to be decided."""
    return Step(scene=observation["text"], action="", facts=facts_of(info))


def _gives_up(game: TextEnv, action: str) -> bool:
    return not game.accepts(action) and action.strip(" .").lower() == GIVE_UP
