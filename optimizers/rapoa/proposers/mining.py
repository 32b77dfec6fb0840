"""Finds rules of the form "these words, and not those: this answer" that hold in any order."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..blas import one_thread
from ..hindsight.words import Clue, Clues

SLIPS = 0.04  # the share of labels that a true rule is expected to miss
STRICTNESS = (2.0, 6.0, 12.0)  # the least evidence for a rule, in nats; cross-validation chooses
MOST_RULES, MOST_ANSWERS, MOST_CASES, MOST_CLUES = 60, 40, 600, 1200
BEAM, FOLDS = 10, 5
WORDS = 0.3  # nats that each further word of a phrase must earn

type Case = tuple[str, Sequence[str]]  # a text, and the answers that are right for it


class Rule(NamedTuple):
    conditions: tuple[tuple[Clue, bool], ...]  # each clue, and whether it must hold
    answer: str
    evidence: float


class Mined(NamedTuple):
    rules: list[Rule]
    covered: float  # the share of cases that a rule answers, when it was mined from the others
    precision: float  # the share of those answers that is right


def mine(cases: Sequence[Case]) -> Mined:
    cases = cases[:MOST_CASES]
    counts = Counter(right[0] for _, right in cases)
    answers = [answer for answer, count in counts.most_common(MOST_ANSWERS) if count > 1]
    if len(answers) < 2 or sum(map(counts.__getitem__, answers)) < 0.8 * len(cases):
        return Mined([], 0, 0)
    texts = [text for text, _ in cases]
    clues = Clues(texts, 4, MOST_CLUES)
    table = np.hstack([clues.table(texts), clues.denials(texts)])
    fits = np.array([[answer in right for answer in answers] for _, right in cases])
    best = np.array([[answer == right[0] for answer in answers] for _, right in cases])
    places, folds = {clue: at for at, clue in enumerate(clues.clues)}, np.arange(len(cases)) % FOLDS

    def rules_from(rows: np.ndarray) -> list[Rule]:
        found = [
            rule
            for at, answer in enumerate(answers)
            for rule in _cover(table[rows], best[rows, at], fits[rows, at], clues.clues, answer)
        ]
        return sorted(found, key=lambda rule: -rule.evidence)[:MOST_RULES]

    # For each case, the evidence of the strongest rule that applies to it, and whether that rule is right.
    strength, right = np.zeros(len(cases)), np.zeros(len(cases), bool)
    with one_thread():
        for fold in range(FOLDS):
            for rule in reversed(rules_from(folds != fold)):
                holds = np.all(
                    [
                        folds == fold,
                        *(table[:, places[clue] + len(places) * (not yes)] for clue, yes in rule.conditions),
                    ],
                    0,
                )
                strength[holds], right[holds] = rule.evidence, fits[holds, answers.index(rule.answer)]
        least = max(STRICTNESS, key=lambda least: np.where(right, 1, -3)[strength >= least].sum())
        rules = [rule for rule in rules_from(folds >= 0) if rule.evidence >= least]
    answered = strength >= least
    return Mined(rules, float(answered.mean()), float(right[answered].sum() / max(1, answered.sum())))


def _cover(
    table: np.ndarray, wanted: np.ndarray, allowed: np.ndarray, clues: Sequence[Clue], answer: str
) -> list[Rule]:
    """Takes the best rule for the cases that are left, until none is convincing. Every wrong case counts against it."""
    if not (table.size and wanted.any()) or allowed.all():
        return []
    hit, miss = math.log((1 - SLIPS) / wanted.mean()), min(-1, math.log(SLIPS / (1 - allowed.mean())))
    literals, width = table.astype(np.float32), len(clues)
    prices = np.tile([WORDS * clue.phrase.count(" ") * (clue.least is None) for clue in clues], 2)
    prices[width:] += WORDS
    opening = np.array([True] * width + [clue.least is not None for clue in clues])  # no rule begins with a "not"
    further = math.log(2 * width)  # the price of another condition
    left, rules = wanted.copy(), []
    while left.any() and len(rules) < MOST_RULES:
        beam: list[tuple[tuple[int, ...], float]] = [((), 0.0)]
        masks, best = np.ones((1, len(table)), np.float32), (-math.inf, (), left)
        for depth in range(3):
            hits, misses = (masks * left) @ literals, (masks * ~allowed) @ literals
            paid = np.array([price for _, price in beam])[:, None] + prices + further * bool(depth)
            scores = np.where(opening | bool(depth), hit * hits + miss * misses - paid, -np.inf)
            parent, literal = divmod(int(scores.argmax()), 2 * width)
            if scores.max() > best[0] + 1e-6:
                best = float(scores.max()), (*beam[parent][0], literal), masks[parent] * literals[:, literal] > 0
            # What goes on is judged as though the next condition would remove most of its wrong cases.
            hopes = np.where(
                (misses > 0) & (hit * hits - paid - further > best[0]), scores - 0.8 * miss * misses, -np.inf
            )
            order = np.argpartition(-hopes, min(BEAM, hopes.size - 1), None)[:BEAM]
            if not (kept := [divmod(int(at), 2 * width) for at in sorted(order) if hopes.flat[at] > -np.inf]):
                break
            masks = np.array([masks[parent] * literals[:, literal] for parent, literal in kept])
            beam = [((*beam[parent][0], literal), paid[parent, literal]) for parent, literal in kept]
        if best[0] < STRICTNESS[0]:
            break
        rules.append(Rule(tuple((clues[at % width], at < width) for at in best[1]), answer, best[0]))
        left &= ~best[2]
    return rules
