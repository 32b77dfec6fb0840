"""The one episode loop, which every agent shares."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import dspy

from ..envs import TextEnv, make
from .adapter import LeanAdapter
from .calls import Memory, Scope, digest, is_deterministic, managed
from .failures import stop_for
from .records import Ending, Step, Trajectory

FORMAT = 1  # of the "rapoa" entry in a saved program
GIVE_UP = "done"
STUCK = 5  # times that one move is made in one place, beyond what the agent can remember, before a short look ends


class Agent(dspy.Module):
    """`agent(env="babyai/goto", seed=3)` plays an episode and returns `trajectory` and `reward`."""

    name: ClassVar[str]
    adapter: ClassVar[type[LeanAdapter]] = LeanAdapter
    may_give_up: ClassVar[bool] = False
    forgets: ClassVar[bool] = (
        False  # whether a decision depends on no more than the last `window` + 1 steps; not inherited
    )

    def __init__(self, window: int, max_steps: int | None) -> None:
        super().__init__()
        self._configure(window, max_steps)

    def decide(self, mission: str, seen: Step, past: Sequence[Step]) -> dict[str, Any]:
        """The fields of the step that the agent fills in: `action`, and any of `summary`, `plan`, `parse_failed`."""
        raise NotImplementedError

    def ideal_calls(self, mission: str, step: Step) -> dict[str, dict[str, str]]:
        """For each predictor, the inputs and outputs that matter in a call that would have produced this step."""
        return {}

    def forward(self, env: str, seed: int) -> dspy.Prediction:
        game = make(env)
        scope = dspy.settings.get("rapoa_scope") or self._own_scope(env, seed)
        observation, info = game.reset(seed=seed)
        steps: list[Step] = []
        decided: dict[Any, tuple[Step, int, int]] = {}
        moves: Counter[tuple[Step, str]] = Counter()
        ending: Ending = "step_cap"
        with dspy.context(rapoa_scope=scope, lm=managed(dspy.settings.lm)):
            while len(steps) != (self.max_steps or game.step_cap):
                seen = Step(scene=observation["text"], action="", carrying=info["carrying"], pose=info["pose"])
                step = self._act_once(game, observation["mission"], seen, steps, scope, decided)
                if step.action not in game.actions:
                    steps.append(step)
                    ending = "gave_up"
                    break
                observation, reward, terminated, truncated, info = game.step(step.action)
                steps.append(step.model_copy(update={"reward": float(reward), "blocked": info["blocked"]}))
                if terminated or truncated:
                    ending = "terminated" if terminated else "truncated"
                    break
                moves[seen, step.action] += not reward
                if scope.short_look and seen.pose and moves[seen, step.action] >= STUCK + self.window:
                    ending = "stuck"
                    break
        return outcome(Trajectory(env=env, seed=seed, mission=observation["mission"], steps=(*steps,), ending=ending))

    def act(self, game: TextEnv, mission: str, seen: Step, past: Sequence[Step]) -> Step:
        """One decision. A reply with no usable action becomes the game's default action, and is flagged."""
        try:
            with dspy.context(adapter=self.adapter({"action": game.actions}, temperature=0, max_tokens=512)):
                decision = self.decide(mission, seen, past)
        except dspy.LMError as error:
            raise stop_for(error) from None
        if decision["action"] not in game.actions and not (
            self.may_give_up and decision["action"].strip(" .").lower() == GIVE_UP
        ):
            decision |= {"action": game.default_action, "parse_failed": True}
        return Step(scene=seen.scene, carrying=seen.carrying, pose=seen.pose, **decision)

    def _act_once(
        self,
        game: TextEnv,
        mission: str,
        seen: Step,
        past: list[Step],
        scope: Scope,
        decided: dict[Any, tuple[Step, int, int]],  # a step, its calls and their tokens
    ) -> Step:
        """Agents often go round in circles. Where every call would be reused, so is the whole decision."""
        situation = (mission, seen, *past[-self.window - 1 :])
        if known := decided.get(situation):
            scope.count(reused=known[1], reused_tokens=known[2])
            return known[0]
        calls, tokens, unshared = scope.calls, scope.usage.tokens, scope.unshared
        step = self.act(game, mission, seen, past)
        if vars(type(self)).get("forgets") and scope.calls > calls and scope.unshared == unshared:
            decided[situation] = step, scope.calls - calls, scope.usage.tokens - tokens
        return step

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        about = {"format": FORMAT, "agent": self.name, "history": self.window, "max_steps": self.max_steps}
        # A predictor's own LM is left out: DSPy would save its headers, and load it without its endpoint.
        return {"rapoa": about} | {name: s | {"lm": None} for name, s in super().dump_state(json_mode).items()}

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        about = state.get("rapoa")
        if about and about["format"] > FORMAT:
            raise ValueError(f"The program has format {about['format']}, from a newer release. Upgrade rapoa.")
        if about and about["agent"] != self.name:
            raise ValueError(f"The program was saved from a {about['agent']} agent, not a {self.name} agent.")
        super().load_state(state, allow_unsafe_lm_state=allow_unsafe_lm_state)
        if about:
            self._configure(about["history"], about["max_steps"])

    def _configure(self, window: int, max_steps: int | None) -> None:
        if not isinstance(window, int) or window < 0:
            raise ValueError(f"history must be a whole number, 0 or more, not {window!r}.")
        if max_steps is not None and (not isinstance(max_steps, int) or max_steps < 1):
            raise ValueError(f"max_steps must be a whole number, 1 or more, not {max_steps!r}.")
        self.window, self.max_steps = window, max_steps  # `history` is DSPy's own attribute

    def _own_scope(self, env: str, seed: int) -> Scope:
        """For an episode that no optimizer started, as under `dspy.Evaluate`."""
        journal = dspy.settings.get("rapoa_journal")
        share = journal is not None or is_deterministic(dspy.settings.lm)
        return Scope(digest(env, seed, self.dump_state()), journal or Memory(), share)


def outcome(trajectory: Trajectory) -> dspy.Prediction:
    return dspy.Prediction(trajectory=trajectory, reward=trajectory.total_reward)
