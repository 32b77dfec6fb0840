import random
from types import SimpleNamespace

import pytest
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import evaluate
from rapoa.optimizers.core.transcripts import write_episode
from rapoa.optimizers.rapoa.edits import Edits
from rapoa.optimizers.rapoa.ratings import Ratings
from rapoa.programs import SPA


def test_edits_reproduce_their_prompts_and_leave_the_others_alone():
    for rng in map(random.Random, range(200)):

        def text(words, rng=rng):
            return "".join(word + rng.choice([". ", ".\n", "\n\n", ", "]) for word in words).strip()

        start = {"p": text(rng.choices("abcd", k=rng.randrange(1, 8)))}
        edits, history = Edits(start), [(frozenset(), start)]
        for number in range(1, 6):
            base, prompts = rng.choice(history)
            cut = sorted(rng.choices(range(len(prompts["p"]) + 1), k=2))
            new = {"p": prompts["p"][: cut[0]] + text(rng.choices("xyz", k=2)) + prompts["p"][cut[1] :]}
            edits.add(number, base, new)
            history.append((base | {number}, new))
            assert all(edits.render(chosen) == expected for chosen, expected in history)


def test_edits_combine_unless_they_change_the_same_sentence():
    edits = Edits({"p": "One. Two. Three."})
    for number, text in enumerate(["One. 2. Three.", "One. Two. Three.\nFour.", "One. II. Three."], 1):
        edits.add(number, set(), {"p": text})
    assert edits.render({1, 2}) == {"p": "One. 2. Three.\nFour."}
    assert edits.conflicts == {1: {3}, 2: set(), 3: {1}}


@pytest.mark.parametrize("seed", range(5))
def test_ratings_tell_edits_from_seeds(seed):
    rng, ratings = random.Random(seed), Ratings()
    for _ in range(300):
        played, chosen = rng.randrange(30), {edit for edit in (1, 2, 3) if rng.random() < 0.5}
        won = rng.random() < 0.25 + played / 60 + 0.3 * ((1 in chosen) - (2 in chosen))
        ratings.record(played, chosen, SimpleNamespace(score=float(won)))
    for _ in range(4):
        ratings.fit()
    assert ratings.helps(1) > 0.95 > ratings.helps(3) and ratings.helps(2) < 0.01
    assert ratings.rate(1, set()).gain == pytest.approx(0.3, abs=0.12)


def test_evidence_folds_loops_and_fits_its_limit(model):
    model(lambda system, *_: "PLAN: Spin.\nACTION: turn left" if "ACTION" in system else "Seen.")
    (rollout,) = evaluate(SPA(), episodes("babyai/putnext", [3]), episode_return).rollouts
    assert write_episode(rollout, "E1").count("E1.S") == 64
    assert write_episode(rollout, "E1", fold=True).count("came 16 times") == 4
    for chars in (500, 2000, 8000):
        text = write_episode(rollout, "E1", chars)
        assert len(text) < chars + 50 and "E1.S1 " in text and "left out" in text
