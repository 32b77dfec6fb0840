import random

import pytest
from rapoa.envs import episodes, make
from rapoa.metrics import episode_return
from rapoa.optimizers import evaluate
from rapoa.optimizers.core.transcripts import write_episode
from rapoa.optimizers.rapoa.decision_list import decision_list, phrases
from rapoa.optimizers.rapoa.edits import Edits
from rapoa.optimizers.rapoa.hindsight import winning_moments
from rapoa.optimizers.rapoa.ratings import Ratings
from rapoa.optimizers.rapoa.worked_examples import Playbook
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


def test_a_decision_list_never_mislabels_its_cases():
    matched = 0
    for rng in map(random.Random, range(100)):
        cases = [(" ".join(rng.choices("abcde", k=3)), rng.choice("xyz")) for _ in range(rng.randrange(1, 12))]
        rules = decision_list(cases)
        for text, label in cases:
            found = [answer for phrase, answer in rules if not phrase or phrase in phrases(text)]
            assert found[:1] in ([], [label])
            matched += bool(found)
    assert matched > 400


def test_the_playbook_finds_when_to_pick_up():
    book = Playbook(winning_moments(episodes("babyai/pickup", range(42, 192))), make("babyai/pickup").things)
    assert book.rules()[:2] == [("is 1 step forward", "pick up"), ("forward", "go forward")]


@pytest.mark.parametrize("seed", range(5))
def test_ratings_tell_edits_from_seeds(seed):
    rng, ratings = random.Random(seed), Ratings()
    for _ in range(300):
        played, chosen = rng.randrange(30), {edit for edit in (1, 2, 3) if rng.random() < 0.5}
        ratings.record(played, chosen, float(rng.random() < 0.25 + played / 60 + 0.3 * ((1 in chosen) - (2 in chosen))))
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
