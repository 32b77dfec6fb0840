"""Hindsight: which moves begin a shortest win from a level's present state."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from minigrid.core.constants import DIR_TO_VEC
from minigrid.envs.babyai.core import verifier

Cell = tuple[int, int]
STEPS = [(int(dx), int(dy)) for dx, dy in DIR_TO_VEC]


class State(NamedTuple):
    cell: Cell
    facing: int
    held: Any  # the object carried, or None
    freed: Cell | None  # where that object lay, if the search itself picked it up


def winning_actions(level: Any) -> tuple[str, ...]:
    """Breadth-first search that moves no object but the one that the mission needs.

    A win that takes clearing a path, or more than emptying one's hands first, is not found.
    """
    things = {(x, y): thing for x in range(level.width) for y in range(level.height) if (thing := level.grid.get(x, y))}
    fetch, wins = _goal(level, things)

    def moves(state: State) -> Iterator[tuple[str, State | None]]:
        """Each useful action and where it leads; None is the win."""
        dx, dy = STEPS[state.facing]
        front = (state.cell[0] + dx, state.cell[1] + dy)
        ahead = None if front == state.freed else things.get(front)
        options = [
            ("turn left", state._replace(facing=(state.facing - 1) % 4)),
            ("turn right", state._replace(facing=(state.facing + 1) % 4)),
            ("toggle", state),
        ]
        if ahead is None or ahead.can_overlap():
            options.append(("go forward", state._replace(cell=front)))
        if ahead is not None and state.held is None and fetch(ahead):
            options.append(("pick up", state._replace(held=ahead, freed=front)))
        if ahead is None and state.held is not None:
            # The dropped object is forgotten, so the way on may be a step or two longer than found.
            options.append(("drop", state if fetch(state.held) else state._replace(held=None)))
        for action, after in options:
            dx, dy = STEPS[after.facing]
            yield action, None if wins(action, after, (after.cell[0] + dx, after.cell[1] + dy)) else after

    start = State((int(level.agent_pos[0]), int(level.agent_pos[1])), level.agent_dir, level.carrying, None)
    seen: set[State | None] = {start}
    layer: dict[Any, set[str]] = {start: set()}  # each state, with the first moves that reach it soonest
    while layer and None not in layer:
        following: dict[Any, set[str]] = {}
        for state, firsts in layer.items():
            for action, after in moves(state):
                if after not in seen:
                    following.setdefault(after, set()).update(firsts or {action})
        seen.update(following)
        layer = following
    return tuple(sorted(layer.get(None, ())))


def _goal(level: Any, things: dict[Cell, Any]) -> tuple[Callable[[Any], bool], Callable[[str, State, Cell], bool]]:
    """Which objects are worth picking up, and whether an action that led to a state and a faced cell has won."""
    mission = level.instrs

    def among(description: Any) -> Callable[[Any], bool]:
        return lambda thing: any(thing is match for match in description.obj_set)

    def cells(description: Any) -> set[Cell]:
        return {cell for cell, thing in things.items() if among(description)(thing)}

    def go_to(instruction: Any) -> set[Cell]:
        return {(int(x), int(y)) for x, y in instruction.desc.obj_poss}

    if isinstance(mission, verifier.SeqInstr):
        before, both = isinstance(mission, verifier.BeforeInstr), level.instrs
        first, second = (both.instr_a, both.instr_b) if before else (both.instr_b, both.instr_a)
        targets = go_to(second)
        if (both.a_done if before else both.b_done) != "success":
            return among(first.desc), lambda _, state, front: state.freed is not None and front in targets
        return lambda _: False, lambda _, __, front: front in targets
    if isinstance(mission, verifier.GoToInstr):
        targets = go_to(mission)
        return lambda _: False, lambda _, __, front: front in targets
    if isinstance(mission, verifier.PickupInstr):
        return among(mission.desc), lambda action, *_: action == "pick up"
    if isinstance(mission, verifier.PutNextInstr):
        movable = among(mission.desc_move)
        beside = {(x + dx, y + dy) for x, y in cells(mission.desc_fixed) for dx, dy in STEPS}
        return movable, lambda action, state, front: action == "drop" and movable(state.held) and front in beside

    def fits(thing: Any) -> bool:
        return thing is not None and thing.type == "key" and thing.color == mission.desc.obj_set[0].color

    doors = cells(mission.desc)
    return fits, lambda action, state, front: action == "toggle" and fits(state.held) and front in doors
