"""The model is scripted. Where a policy is trained, a bag of words stands in for the embedder."""

import json
import random
import re
import zlib
from pathlib import Path

import dspy
import numpy as np
import pytest
from rapoa.envs.errors import BadInput
from rapoa.metrics import answer_correct
from rapoa.optimizers.arc import ARC, ConfigurationSearch
from rapoa.optimizers.arc.atoms import built_in_atoms, listed_atoms
from rapoa.optimizers.arc.ending import parted
from rapoa.optimizers.arc.settings import ArcOptions, ArcSettings
from rapoa.optimizers.core.events import Best, listening
from rapoa.optimizers.core.selection import select
from rapoa.programs import Workflow, load_workflow
from rapoa.programs.runtime import encoders

from tests.benchmarks import configuring
from tests.fakes.scripted import scripted_lm

TRAIN, TEST = configuring.questions(120, 2), configuring.questions(30, 3)


@pytest.fixture
def training(monkeypatch):
    pytest.importorskip("torch")

    def embed(text, _):
        counts = np.bincount([zlib.crc32(word.encode()) % 64 for word in re.findall(r"[a-z]+", text)], minlength=64)
        return counts / (np.linalg.norm(counts) or 1)

    monkeypatch.setattr(encoders, "embed", embed)
    monkeypatch.setattr(encoders, "embedder", lambda _: None)


def using(script=configuring.reply):
    return dspy.context(lm=scripted_lm(script, whole=True))


def gold(conversation):
    a, b = map(int, re.findall(r"\d{3}", conversation)[:2])
    return a * b


def test_the_options_are_the_settings_and_one_of_ppos_implies_it():
    assert ArcOptions.__optional_keys__ == ArcSettings.model_fields.keys()
    given = ({}, {"entropy_coef": 0.1}, {"preset": "paper"}, ArcSettings().model_dump())
    assert [ArcSettings.checked(each).algorithm for each in given] == ["thompson", "ppo", "ppo", "thompson"]
    with pytest.raises(BadInput, match="clip is for"):
        ARC(answer_correct, algorithm="thompson", clip=0.1)


def test_a_files_atoms_are_added_from_lists_or_the_authors_form():
    content = {"Reasoner": {"100": "Draw it.", "101": None}, "answerer": ["Be exact. ", "Be exact."]}
    Path("My_Atoms.json").write_text(json.dumps(content), encoding="utf-8-sig")
    reasoner, verifier, answerer = built_in_atoms()
    source = ArcSettings.checked({"atoms": Path("My_Atoms.json")}).atoms
    assert listed_atoms(source) == [[*reasoner, "Draw it."], verifier, [*answerer, "Be exact."]]
    for text, message in {'{"judge": []}': "none of the roles", '{"verifier": [1]}': "texts", "[]": "no role"}.items():
        Path("bad.json").write_text(text)
        with pytest.raises(BadInput, match=message):
            ARC(answer_correct, atoms="bad.json")


def test_unseen_questions_come_from_all_of_a_sorted_set_and_are_not_learned_from():
    ordered = sorted(TRAIN * 2, key=lambda each: each.question)
    for trainset, valset in ((ordered, None), (None, ordered), (ordered, ordered), (ordered, ordered[::8])):
        train, held = parted(Workflow(), trainset, valset, 0)
        assert len(held) == 30 and not {e.question for e in train} & {e.question for e in held}
        assert len({each.question[:2] for each in held}) >= 5


@pytest.mark.parametrize(("row", "winner"), [([1] * 3, None), ([1, 0, 0, 0, 0], None), ([1, 1, 0, 0], 0)])
def test_a_selection_needs_more_than_one_lucky_example(row, winner):
    assert select([0] * len(row), [row], lambda some, at: [row[at.start : at.stop]], raced=False).winner == winner


def test_a_search_returns_what_it_confirmed_and_otherwise_the_start():
    def helped(system, conversation, seed=None):
        return f"Final Answer: {gold(conversation) * ('Critique' in conversation)}"

    search = ConfigurationSearch("best-fixed", answer_correct, max_episodes=56, num_threads=1)
    with using(helped):
        assert search.compile(Workflow(), valset=TRAIN).configuration.name == "verify" and search.played <= 56
        assert search.result.diff == "-every question: direct\n+every question: verify" and search.result.gain.mean == 1
        assert search.compile(Workflow(), valset=TRAIN[:4]).configuration.name == "direct"
        assert not search.result.improved and "more questions" in search.result.reason
    with using(lambda *_: "Final Answer: 0"):
        assert search.compile(Workflow(), valset=TRAIN).configuration.name == "direct" and not search.result.improved


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "budget"), [("thompson", 160), ("ppo", 640), ("grpo", 640)])
def test_the_policy_gives_each_kind_of_question_what_it_needs(training, algorithm, budget):
    optimizer = ARC(answer_correct, algorithm=algorithm, max_episodes=budget, num_threads=1)
    with using():
        optimizer.compile(Workflow(), trainset=TRAIN).save("arc.json")
        accuracy, _ = configuring.figures(load_workflow("arc.json"), TEST)
    assert accuracy >= 0.9  # no one configuration serves more than two kinds of the three
    assert optimizer.played <= budget and optimizer.result.gain.low > 0 and "calculator" in optimizer.result.diff


@pytest.mark.slow
def test_tokens_are_saved_where_the_score_allows_and_threads_change_nothing(training):
    def wordy(system, conversation, seed=None):
        return "Well. " * 300 * ("as few words" not in system) + f"Final Answer: {gold(conversation)}"

    runs = [ARC(answer_correct, max_episodes=128, num_threads=threads) for threads in (1, 4)]
    with using(wordy):
        programs = [each.compile(Workflow(), trainset=TRAIN) for each in runs]
    assert programs[0].identity == programs[1].identity
    assert runs[0].result.improved and runs[0].result.result_score == 1 and "as few words" in runs[0].result.diff


@pytest.mark.slow
def test_luck_is_not_kept(training):
    def dice(system, conversation, seed=None):
        return f"Final Answer: {gold(conversation) * (random.Random(system + conversation).random() < 0.5)}"

    runs = [ARC(answer_correct, max_episodes=96, seed=seed, num_threads=1) for seed in range(4)]
    with using(dice):
        assert [each.compile(Workflow(), trainset=TRAIN).policy for each in runs].count(None) >= 3


@pytest.mark.slow
def test_few_questions_end_the_training_early_and_a_saved_policy_is_built_on(training):
    first, second = (ARC(answer_correct, max_episodes=n, num_threads=1) for n in (5000, 32))
    with using():
        program = first.compile(Workflow(), trainset=TRAIN[:36])
        identity = program.identity
        further = second.compile(program, trainset=configuring.questions(36, 4))
        assert configuring.figures(further, TEST)[0] >= configuring.figures(program, TEST)[0] >= 0.9
    assert first.played < 1500 and program.identity == identity


@pytest.mark.slow
def test_a_cap_keeps_enough_back_to_confirm_or_else_returns_the_start(training):
    ample, tight = (ARC(answer_correct, max_tokens=cap, num_threads=1) for cap in (50_000, 4000))
    with using():
        assert ample.compile(Workflow(), trainset=TRAIN).policy and ample.played < 400
        assert tight.compile(Workflow(), trainset=TRAIN).policy is None and "cap" in tight.result.reason


@pytest.mark.slow
def test_a_policy_that_cannot_be_confirmed_is_left_as_the_candidate(training):
    optimizer, events = ARC(answer_correct, max_episodes=8, num_threads=1), []
    with using(), listening(events.append):
        assert optimizer.compile(Workflow(), trainset=TRAIN[:3]).policy is None and "few" in optimizer.result.reason
    assert [each for each in events if isinstance(each, Best)][-1].program.policy.identity == optimizer.policy.identity


@pytest.mark.slow
def test_a_clip_model_embeds_the_end_of_a_long_question(tmp_path):
    """It is tiny, with random weights."""
    pytest.importorskip("sentence_transformers")
    import transformers as t

    words = [*"horwy", *(f"{each}</w>" for each in "horwy"), "<|startoftext|>", "<|endoftext|>"]
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = small | {"vocab_size": 12, "bos_token_id": 10, "eos_token_id": 11, "pad_token_id": 11}
    t.CLIPModel(t.CLIPConfig(text_config=text, vision_config=small, projection_dim=12)).save_pretrained(tmp_path)
    tokenizer = t.CLIPTokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[], model_max_length=77)
    t.CLIPProcessor(t.CLIPImageProcessorPil(), tokenizer).save_pretrained(tmp_path)
    why, who = (encoders.embed("row " * 100 + end, str(tmp_path)) for end in ("why", "who"))
    assert why.shape == (12,) and np.linalg.norm(why) == pytest.approx(1) and not np.allclose(why, who)
