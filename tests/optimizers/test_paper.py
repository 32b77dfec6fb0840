import math
from collections import Counter

import dspy
import pytest
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA

from tests.fakes.scripted import reply, scripted_lm

SMALL = {"protocol": "paper", "cycles": 1, "bag_size": 4, "analyzed": 2, "pool_size": 2}


def additive(lines, seed):
    return 0.2 + 0.1 * sum(line.startswith("good") for line in lines) - 0.1 * lines.count("bad")


def seeds_of(played, *lines):
    return sorted(seed for added, seed in played if added == lines)


def test_the_cycle_is_the_published_one(toy):
    kept, played, lineage = toy(additive, [["bad", "good", "unasked"], ["idle"]], protocol="paper", cycles=2)
    bag, pool, second_bag = list(range(18)), list(range(18, 38)), list(range(38, 56))
    assert kept == ["good"]
    assert [candidate.verdict for candidate in lineage] == ["rejected", "accepted", "rejected"]
    assert seeds_of(played) == bag + pool
    assert seeds_of(played, "bad") == bag
    assert seeds_of(played, "good") == bag + pool + second_bag
    assert seeds_of(played, "good", "idle") == second_bag
    assert lineage[1].statistics["T_mean"] == pytest.approx(0.1)


def test_low_pressure_plays_only_the_analyzed_seeds(toy):
    _, played, _ = toy(additive, [["bad"]], protocol="paper", cycles=1, pressure="LSP")
    assert len(seeds_of(played, "bad")) == 6


def test_stage_t_stops_an_edit_that_fits_only_the_bag(toy):
    def score(lines, seed):
        return float(bool(lines) and seed < 18)

    assert toy(score, [["narrow"]], protocol="paper", cycles=1)[0] == []
    assert toy(score, [["narrow"]], protocol="paper", cycles=1, pool_size=0)[0] == ["narrow"]


def test_always_accept_still_plays_both_stages(toy):
    kept, played, _ = toy(additive, [["bad"]], protocol="paper", cycles=1, threshold=-math.inf)
    assert kept == ["bad"] and len(seeds_of(played, "bad")) == 38


@pytest.mark.parametrize(
    ("wins", "rule", "accepted"), [(3, "mean", True), (3, "wilcoxon", False), (5, "wilcoxon", True)]
)
def test_insufficient_signal_passes_v_and_fails_t(toy, wins, rule, accepted):
    def score(lines, seed):
        return float(bool(lines) and 17 <= seed < 18 + wins)

    kept, played, _ = toy(score, [["edit"]], protocol="paper", cycles=1, rule=rule)
    assert bool(kept) == accepted and len(seeds_of(played, "edit")) == 38


def test_unfit_proposals_are_refused_unplayed(toy):
    edits = [[{"second": "Short."}, {}, "good"]]
    _, played, lineage = toy(additive, edits, protocol="paper", cycles=1, modules="second")
    assert [candidate.verdict for candidate in lineage] == ["refused"] * 3 and len(played) == 18


@pytest.mark.parametrize(("budget", "spent"), [(35, 0), (36, 36), (75, 72), (76, 76), (200, 188)])
def test_a_stage_is_played_whole_or_not_at_all_within_the_budget(toy, budget, spent):
    edits = ([f"good {n}"] for n in range(99))
    assert len(toy(additive, edits, protocol="paper", max_episodes=budget)[1]) == spent


def test_a_candidate_that_makes_the_program_raise_fails_its_examples(toy, caplog):
    kept, _, (candidate,) = toy(lambda lines, seed: 1 / (not lines), [["edit"]], protocol="paper", cycles=1)
    assert (kept, candidate.verdict) == ([], "rejected") and "ZeroDivisionError" in caplog.text


def test_skips_draw_three_more_samples(model):
    requests = model(lambda system, *rest: "KIND: skip" if "KIND:" in system else reply(system, *rest))
    optimizer = RAPOA(episode_return, **SMALL)
    optimizer.compile(SPA(max_steps=4), trainset=episodes("babyai/goto", range(6)))
    questions = [question for system, question, _ in requests if "KIND:" in system]
    assert len(questions) == 4 and len(set(questions)) > 1 and not optimizer.lineage
    assert "E2.S1" in questions[0] and "facing" in questions[0] and "World rules" in questions[0]


def test_the_runs_seed_decides_what_is_sampled(model):
    def sampling_seeds(seed):
        requests = model()
        settings = SMALL | {"bag_size": 1, "analyzed": 1}
        RAPOA(episode_return, seed=seed, **settings).compile(
            SPA(max_steps=2), trainset=episodes("babyai/goto", range(3))
        )
        return [sent for system, _, sent in requests if "KIND:" in system]

    assert sampling_seeds(0) == sampling_seeds(0) != sampling_seeds(1)


def test_each_role_has_its_model_and_ranked_diagnoses_are_tried_in_turn(model):
    asked = Counter()

    def role(name):
        return scripted_lm(lambda *request: asked.update([name]) or reply(*request))

    requests = model()
    optimizer = RAPOA(episode_return, analyzer_lm=role("analyzer"), mutator_lm=role("mutator"), threshold=2, **SMALL)
    optimizer.compile(SPA(max_steps=4), trainset=episodes("babyai/goto", range(6)))
    assert asked == {"analyzer": 1, "mutator": 3}
    assert [candidate.notes["step"] for candidate in optimizer.lineage] == ["E1.S1", "E2.S1", "E3.S1"]
    assert not any("World rules" in system + question for system, question, _ in requests)
    assert optimizer.usage.calls == len(requests) + 4 and optimizer.usage.roles["mutator"].calls == 3


def test_an_ordinary_program_is_compiled_from_its_trace(model):
    def script(system, question, seed):
        if "NEW PROMPT:" in system:
            return "NEW PROMPT: Answer the question that you are given, with care. Say yes."
        if "KIND:" in system:
            assert "question: q" in question
            return reply(system, question, seed)
        return f"<answer>{'yes' if 'Say yes' in system else 'no'}</answer>"

    model(script)
    trainset = [dspy.Example(question=f"q{n}", answer="yes").with_inputs("question") for n in range(40)]
    result = RAPOA(lambda gold, pred, trace: gold.answer == pred.answer, **SMALL).compile(
        dspy.Predict("question -> answer"), trainset=trainset
    )
    assert result(question="new").answer == "yes"


def test_the_mutator_sees_the_earlier_edits_and_their_outcomes(model):
    requests = model()
    optimizer = RAPOA(episode_return, threshold=2, **SMALL | {"cycles": 2})
    optimizer.compile(SPA(max_steps=1), trainset=episodes("babyai/goto", range(6)))
    first, *_, last = (question for system, question, _ in requests if "NEW PROMPT:" in system)
    assert "Earlier edits: none" in first and f"{optimizer.lineage[0].notes['change']} (rejected" in last
