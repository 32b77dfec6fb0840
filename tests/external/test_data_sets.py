"""The hub cannot be reached in tests, so its data sets are stood in for by rows of the same shape."""

import hashlib
import json
from pathlib import Path

import dspy
import pytest
from rapoa.external import load_questions
from rapoa.external.datasets import loading as data_sets
from rapoa.metrics import answer_correct

SAMPLES = Path(__file__).parents[3] / "shared" / "data" / "qa"
CHECKSUMS = {
    "drop_sample.jsonl": "ef359abe95044c77",
    "gsm8k_test.jsonl": "bd70035c7acaf107",
    "gsm8k_train.jsonl": "2be6fd98da24d030",
    "hotpotqa_dev.jsonl": "e925b7ead31ecd05",
    "medqa_test.jsonl": "bc10016ed6973ebf",
    "mmlu_test.jsonl": "960612d35245acde",
}
MED = {
    "Question": "Which?",
    "Options": {"A": "Rest", "B": "Surgery"},
    "Correct Answer": "Surgery",
    "Correct Option": "B",
}
SHAPES = {  # a row, a right reply and a wrong one
    "gsm8k": ({"question": "How many?", "answer": "It is 3 + 4.\n#### 1,007"}, "1007", "4"),
    "hotpotqa": ({"question": "Who?", "answer": "Ann Lee", "context": {"title": ["hidden"]}}, "ann lee", "Ann"),
    "drop": (
        {"passage": "Text.", "question": "Who?", "answers_spans": {"spans": ["Bears", "Chicago"]}},
        "Chicago",
        "x",
    ),
    "medqa": ({"id": "1", "data": MED}, "B", "A"),
    "mmlu": ({"question": "Which?", "subject": "anatomy", "choices": ["1", "0", "A", "3"], "answer": 1}, "B", "A"),
    "aime25": ({"problem": "Find n.", "answer": 70}, "\\boxed{070}", "70.5"),
    "gaia": ({"Question": "List.", "Final answer": "b, a", "file_path": "2023/x.png"}, "B,A", "a, b"),
}


def score(example, reply):
    return answer_correct(example, dspy.Prediction(answer=f"Final Answer: {reply}"))


@pytest.mark.parametrize("name", SHAPES)
def test_each_data_sets_shape_loads_and_scores(name, monkeypatch):
    row, right, wrong = SHAPES[name]
    monkeypatch.setattr(data_sets, "_from_hub", lambda key, split: ([row] * 100, Path("hub")))
    train, test = (load_questions(name.upper(), split) for split in ("train", "test"))
    assert (len(train), len(test)) == {"aime25": (20, 80), "gaia": (65, 35)}.get(name, (100, 100))
    assert (score(test[0], right), score(test[0], wrong)) == (1, 0) and "hidden" not in test[0].question
    assert ("\nB. " in test[0].question) == (name in ("medqa", "mmlu")) and ("x.png" in test[0].question) == (
        name == "gaia"
    )


def test_mmlus_groups_combine(monkeypatch):
    subjects = ["abstract_algebra", "college_physics", "anatomy", "computer_security", "marketing"]
    rows = [SHAPES["mmlu"][0] | {"subject": each, "question": each} for each in subjects]
    monkeypatch.setattr(data_sets, "_from_hub", lambda key, split: (rows, Path()))
    found = {
        name: [e.question.split()[0] for e in load_questions(name)] for name in ("mmlu_math_physics", "mmlu_other")
    }
    assert found == {"mmlu_math_physics": subjects[:2], "mmlu_other": ["marketing"]}


@pytest.mark.slow
def test_rows_come_through_the_datasets_library(monkeypatch):
    datasets = pytest.importorskip("datasets")
    for split in ("train", "test"):
        Path("hub").mkdir(exist_ok=True)
        datasets.Dataset.from_list([SHAPES["medqa"][0]] * len(split)).to_parquet(f"hub/{split}.parquet")
    monkeypatch.setitem(data_sets.HUB, "medqa", ("./hub", *data_sets.HUB["medqa"][1:]))
    assert [len(load_questions("medqa", split)) for split in ("train", "test")] == [5, 4]


@pytest.mark.parametrize("name", CHECKSUMS)
def test_in_real_samples_each_gold_answer_is_right_and_a_shrug_is_not(name):
    if not (path := SAMPLES / name).exists():
        pytest.skip("the samples are not here")
    assert hashlib.sha256(path.read_bytes()).hexdigest()[:16] == CHECKSUMS[name]
    examples = load_questions(str(path))
    assert len(examples) == len(path.read_text().splitlines())
    assert all(score(each, gold) for each in examples for gold in each.answer)
    assert not any(score(each, "I do not know") for each in examples)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffQuestion , ANSWER\r\n\r\n"Half, of 7?",3.5\r\n,\r\n',
        "sep=;\nquestion;answer;\nHalf, of 7?;3,5;\n",
        "My questions\n# exported today\n\nquestion;answer\nHalf, of 7?;3.5",
        "answer\tquestion\n3.5\tHalf, of 7?",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    Path("mine.CSV").write_bytes(text.encode())
    assert [(each.question, each.answer) for each in load_questions("mine.CSV")] == [("Half, of 7?", ["3.5"])]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "prompt,answer\nWhy?,1", "no column `question`, only prompt, answer"),
        ("a.csv", "question,answer\nHalf, of 7?,3.5", "more cells"),
        ("a.csv", "question;answer\nMany?;1,500", "decimals or thousands"),
        ("a.csv", "question,answer\nWhy?,1\nHow?,", "Line 3 .* empty"),
        ("a.jsonl", json.dumps({"question": "Why?"}), "no column `answer`"),
        ("a.jsonl", "[" * 100_000, "levels deep"),
        ("a.jsonl", '{"question": "Why?", "answer": 1}\n{"a":' + "[" * 900 + "]" * 900 + "}", "Line 2 .* deep"),
        ("a.json", '[{"question": "Why?", "answer": 1},\n {"question": "How?"}]', "Item 2"),
        ("a.jsonl", json.dumps({"question": "Why?", "choices": ["a1", "b1"], "answer": 2}), "none of its options"),
        ("a.jsonl", "\n", "no questions"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_used_is_refused_with_its_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ValueError, match=message):
        load_questions(name)
