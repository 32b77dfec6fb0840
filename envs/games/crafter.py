"""Crafter: survive, gather and craft in an open world."""

import functools
from typing import Any

from ..base import Observation, TextEnv
from ..extras import require
from .bearings import bearing

MISSION = "Stay alive, and unlock as many different achievements as you can."
VITALS = ("health", "food", "drink", "energy")
WINDOW = sorted(((x, y) for x in range(-4, 5) for y in range(-3, 4) if x or y), key=lambda at: abs(at[0]) + abs(at[1]))
FACING = {(-1, 0): "west", (1, 0): "east", (0, -1): "north", (0, 1): "south"}


class Crafter(TextEnv):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    render_mode = "rgb_array"
    game = "crafter"
    actions = (  # in Crafter's order
        "Noop",
        *(f"Move {side}" for side in ("West", "East", "North", "South")),
        "Do",
        "Sleep",
        *(f"Place {thing}" for thing in ("Stone", "Table", "Furnace", "Plant")),
        *(f"Make {stuff} {tool}" for tool in ("Pickaxe", "Sword") for stuff in ("Wood", "Stone", "Iron")),
    )
    default_action = "Noop"
    step_cap = 2000

    def __init__(self, task: str = "default") -> None:
        super().__init__()
        self._kind = _repeatable()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._env = self._kind(
            seed=int(self.np_random.integers(2**31)) if seed is None else seed, length=None, size=324
        )
        self._env.reset()
        return self.observe()

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        _, reward, dead, _ = self._env.step(self.actions.index(action) if self.accepts(action) else 0)
        observation, info = self.observe()
        return observation, float(reward), bool(dead), False, info

    def observe(self) -> tuple[Observation, dict[str, Any]]:
        player = self._env._player
        nearest: dict[str, tuple[int, int]] = {}
        for offset in WINDOW:
            nearest.setdefault(self._name(offset), offset)
        nearest.pop("", None)
        held = ", ".join(
            f"{count} {name.replace('_', ' ')}"
            for name, count in player.inventory.items()
            if count and name not in VITALS
        )
        unlocked = [name.replace("_", " ") for name, count in player.achievements.items() if count]
        lines = ["You are dead."] if player.health <= 0 else ["You are asleep."] if player.sleeping else []
        facing = tuple(map(int, player.facing))
        lines.append(f"You face {FACING[facing]}, towards {self._name(facing) or 'the edge of the world'}.")  # pyright: ignore
        lines += ["Nearest of each kind:", *(f"- {name}: {bearing(*offset)}" for name, offset in nearest.items())]
        lines.append(", ".join(f"{name} {player.inventory[name]}/9" for name in VITALS).capitalize())
        lines += [f"Inventory: {held or 'nothing'}", f"Achievements: {', '.join(unlocked) or 'none'}"]
        info = {"carrying": held, "progress": len(unlocked) / len(player.achievements)}
        return Observation(mission=MISSION, text="\n".join(lines)), info

    def render(self) -> Any:
        dice = self._env._world.random  # the night's picture draws on them, which would change the game
        state = dice.get_state()
        pixels = self._env.render()
        dice.set_state(state)
        return pixels

    def _name(self, offset: tuple[int, ...]) -> str:
        x, y = self._env._player.pos.tolist()
        material, creature = self._env._world[x + offset[0], y + offset[1]]
        if creature is None:
            return material or ""
        return "ripe " * getattr(creature, "ripe", False) + type(creature).__name__.lower()


@functools.cache
def _repeatable() -> Any:
    class Repeatable(require("crafter", "crafter").Env):
        def _obs(self) -> None:
            """No picture is drawn unless it is asked for."""

        def _balance_chunk(self, chunk: Any, objs: Any) -> None:
            """Crafter picks from a set of creatures, whose order depends on their addresses in memory."""
            super()._balance_chunk(chunk, sorted(objs, key=lambda each: tuple(each.pos)))

    return Repeatable
