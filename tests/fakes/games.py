"""Small games whose rules the agent is not told, an agent for them, and a scripted model that follows mined rules."""

import random
import re

import dspy
from rapoa.programs import Agent


class Sorting:
    """Four rounds, each of which pays at once."""

    actions, step_cap, resets = ("north", "east", "south"), 4, 0
    scene = "A {size} {colour} crate of {weight} stone, from {port}."
    features = {  # noqa: RUF012
        "size": ("wide", "narrow"),
        "colour": ("black", "amber", "teal"),
        "weight": range(1, 30),
        "port": ("Riga", "Bari", "Cork", "Oslo"),
    }

    def right(self, size, colour, **_):
        return "south" if colour == "teal" else "east" if size == "wide" else "north"

    def pay(self, right):
        return right / self.step_cap, self.turn == self.step_cap

    def reset(self, seed):
        Sorting.resets += 1
        self.rng, self.turn, self.hits = random.Random(seed), 0, 0
        return self.deal(), {}

    def step(self, action):
        right = action == self.right(**self.case)
        self.turn, self.hits = self.turn + 1, self.hits + right
        reward, over = self.pay(right)
        return self.deal(), reward, over, False, {"won": self.hits == self.step_cap}

    def deal(self):
        self.case = {name: self.rng.choice(values) for name, values in self.features.items()}
        return self.scene.format(**self.case)


class Fatal(Sorting):
    """A mistake ends it, and only a whole win pays."""

    def right(self, colour, **_):
        return self.actions[self.features["colour"].index(colour)]

    def pay(self, right):
        return float(self.hits == self.step_cap), not right or self.turn == self.step_cap


class Late(Sorting):
    """Everything is paid at the end, and it is a cost."""

    actions = ("north", "east")

    def right(self, size, **_):
        return "east" if size == "wide" else "north"

    def pay(self, right):
        over = self.turn == self.step_cap
        return over * 100 * (self.hits - self.step_cap), over


class Scales(Sorting):
    def right(self, weight, **_):
        return "north" if weight < 12 else "south"


class Journey(Sorting):
    """Three legs in their order, with one step to spare. A wrong step changes nothing, and only arriving pays."""

    legs = (("ford", "south"), ("ridge", "north"), ("marsh", "east"))

    def reset(self, seed):
        Sorting.resets += 1
        self.turn, self.hits, self.sky = 0, 0, random.Random(seed).choice(("grey", "blue", "red"))
        return self.deal(), {}

    def step(self, action):
        self.turn, self.hits = self.turn + 1, self.hits + (action == self.legs[self.hits][1])
        won = self.hits == len(self.legs)
        return "Home." if won else self.deal(), float(won), won or self.turn == self.step_cap, False, {"won": won}

    def deal(self):
        return f"Under a {self.sky} sky lies a {self.legs[self.hits][0]}."


class Free(Sorting):
    free = True


class Unlisted(Sorting):
    actions = ()


class Player(Agent):
    def __init__(self):
        super().__init__()
        self.choose = dspy.Predict(dspy.Signature("view -> move", "Reply with north, east or south, and nothing else."))

    def decide(self, mission, seen, past):
        return {"action": self.choose(view=seen.scene).move}


def follow(system, question, seed=None):
    """Applies the first rule of the form `wide, not teal -> east` that fits, and has no idea of its own."""
    if "Request:" in question or question.startswith(("Words:", "Kinds:")):
        return "none"

    def holds(condition):
        if number := re.fullmatch(r"(.*)(at least|less than) (\d+)(.*)", condition):
            found = re.search(rf"{number[1]}(\d+){number[4]}", question.lower())
            return found and (int(found[1]) >= int(number[3])) == (number[2] == "at least")
        options = condition.removeprefix("not ").split(" or ")
        return any(re.search(rf"\b{each}\b", question.lower()) for each in options) != condition.startswith("not ")

    rules = re.findall(r"(?m)^(.*) -> (.*)$", system)
    return next((answer for conditions, answer in rules if all(map(holds, conditions.split(", ")))), "east")
