"""The five BabyAI-Text levels on stock Minigrid.

The order of the random draws is part of the benchmark: change it, and every seed names another level.
"""

from typing import Any

from minigrid.core.roomgrid import RoomGrid
from minigrid.envs.babyai.core import verifier
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel

HELD_OUT = {("yellow", "box"), ("red", "key"), ("green", "ball")}  # no mission names these


class Level(RoomGridLevel):
    def __init__(self, task: str, distractors: int) -> None:
        self.task, self.distractors = task, distractors
        super().__init__(room_size=8, num_rows=1, num_cols=2 if task == "open" else 1)

    def gen_mission(self) -> None:
        while True:
            RoomGrid._gen_grid(self, self.width, self.height)
            self.instrs, named = self._locked_room() if self.task == "open" else self._one_room()
            if self.check_objs_reachable(raise_exc=False) and HELD_OUT.isdisjoint(named):
                return

    def _one_room(self) -> tuple[Any, list[tuple[str, str]]]:
        single = self.task in ("goto", "pickup")
        self.place_agent()
        objects = self.add_distractors(num_distractors=self.distractors + (1 if single else 2), all_unique=False)
        first = self._rand_elem(objects)
        a = verifier.ObjDesc(first.type, first.color)
        if single:
            return (verifier.GoToInstr if self.task == "goto" else verifier.PickupInstr)(a), [_name(first)]

        second = self._rand_elem(objects)
        while second is first and sum(_name(other) == _name(first) for other in objects) == 1:
            second = self._rand_elem(objects)
        b, named = verifier.ObjDesc(second.type, second.color), [_name(first), _name(second)]
        if self.task == "putnext":
            return verifier.PutNextInstr(a, b), named
        pick_up, go_to = verifier.PickupInstr(a), verifier.GoToInstr(b)
        return self._rand_elem([verifier.BeforeInstr(pick_up, go_to), verifier.AfterInstr(go_to, pick_up)]), named

    def _locked_room(self) -> tuple[Any, list[tuple[str, str]]]:
        colour = self._rand_elem(["yellow", "green", "blue", "purple"])
        while (wall := (self._rand_int(0, 2), self._rand_int(0, 4))) not in ((0, 0), (1, 2)):
            pass
        locked, side = wall
        self.add_door(locked, 0, side, color=colour, locked=True)
        while (free := self._rand_int(0, 2)) == locked:
            pass
        self.add_object(free, 0, "key", colour)
        self.add_distractors(free, 0, num_distractors=self.distractors, all_unique=False)
        while self.room_from_pos(*self.place_agent()) is self.get_room(locked, 0):
            pass
        return verifier.OpenInstr(verifier.ObjDesc("door", self._rand_elem([None, colour]))), []


def _name(thing: Any) -> tuple[str, str]:
    return thing.color, thing.type
