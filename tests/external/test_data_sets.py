"""The hub cannot be reached in tests, so its data sets are stood in for by rows of the same shape."""

import hashlib
import json
from pathlib import Path
from typing import Literal

import dspy
import pytest
from rapoa.envs.errors import BadInput
from rapoa.external import load_questions
from rapoa.external.datasets import hub, load_rows, typed_rows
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
        "Chicago and Bears",
        "Chicago",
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
    monkeypatch.setattr(hub, "download", lambda *_: ([row] * 100, Path("hub")))
    train, test = (load_questions(name.upper(), split) for split in ("train", "test"))
    assert (len(train), len(test)) == {"aime25": (20, 80), "gaia": (65, 35)}.get(name, (100, 100))
    assert (score(test[0], right), score(test[0], wrong)) == (1, 0) and "hidden" not in test[0].question
    assert ("\nB. " in test[0].question) == (name in ("medqa", "mmlu")) and ("x.png" in test[0].question) == (
        name == "gaia"
    )


def test_mmlu_comes_by_subject_or_in_groups(monkeypatch):
    subjects = ["abstract_algebra", "college_physics", "anatomy", "computer_security", "marketing"]
    rows = [SHAPES["mmlu"][0] | {"subject": each, "question": each} for each in subjects]
    monkeypatch.setattr(hub, "download", lambda *_: (rows, Path()))
    expected = {"mmlu_math_physics": subjects[:2], "mmlu_other": ["marketing"], "mmlu_college_physics": subjects[1:2]}
    found = {name: [e.question.split()[0] for e in load_questions(name)] for name in expected}
    assert found == expected
    with pytest.raises(BadInput, match=r"no subject 'anatomie'.*anatomy"):
        load_questions("mmlu_anatomie")


@pytest.mark.slow
def test_rows_come_through_the_datasets_library(monkeypatch):
    datasets = pytest.importorskip("datasets")
    for split in ("train", "test"):
        Path("hub").mkdir(exist_ok=True)
        datasets.Dataset.from_list([SHAPES["medqa"][0]] * len(split)).to_parquet(f"hub/{split}.parquet")
    monkeypatch.setitem(hub.KNOWN, "medqa", hub.Known("./hub", None))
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
        ("a.jsonl", "\n", "no rows"),
        ("a.csv", "question,answer\nWhy?,1\nHow?,NaN\nWho?,2", "Line 3 .* NaN"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_used_is_refused_with_its_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(BadInput, match=message):
        load_questions(name)


@pytest.mark.parametrize(
    ("separator", "cells", "answers"),
    [
        (";", ["1.250,5", "1.500", "1\u00a0250,5", "0,25", "12,5 %"], ["1250.5", "1500", "1250.5", "0.25", "12.5 %"]),
        (";", ["1,250.5", "1,500", "3.142", "(12)", "12-"], ["1250.5", "1500", "3.142", "-12", "-12"]),
        (",", ['"1,500"', "3.142", "007", "1.2.3", "10-12", "2²"], ["1500", "3.142", "007", "1.2.3", "10-12", "2²"]),
    ],
)
def test_a_files_own_numbers_tell_its_decimal_mark_and_its_total_is_no_question(separator, cells, answers):
    lines = ["question;answer", *(f"Why?;{cell}" for cell in cells), "Total;99"]
    Path("a.csv").write_text("\n".join(lines).replace(";", separator))
    assert [each.answer[0] for each in load_questions("a.csv")] == answers


@pytest.mark.parametrize(
    ("spans", "types", "answers"),
    [
        (["Ada Moor", "Ben Holt"], "span span", ["Ada Moor, Ben Holt"]),
        (["Ada", "Ben", "Ben", "Ada", "Ada"], "span span span span span", ["Ada, Ben", "Ben, Ada"]),
        (["Bears", "Chicago Bears"], "span span", ["Bears", "Chicago Bears"]),
        (["3", "4", "three"], "number number span", ["3", "4", "three"]),
    ],
)
def test_drops_spans_are_the_parts_of_each_annotators_answer(spans, types, answers):
    row = {"passage": "Text.", "question": "Who?", "answers_spans": {"spans": spans, "types": types.split()}}
    Path("a.jsonl").write_text(json.dumps(row))
    assert load_questions("a.jsonl")[0].answer == answers


FIELDS = {"ticket_text": str, "desk": Literal["Billing", "IT"], "cost": float, "open": bool, "tags": list[str] | None}
TICKETS = [
    {"ticket_text": "007", "desk": "Billing", "cost": 1250.5, "open": True, "tags": ["a"]},
    {"ticket_text": "No; really", "desk": "IT", "cost": 1500, "open": False, "tags": None},
]
SHEET = ';Ticket Text;DESK;cost;open;tags\n0;007;billing;1.250,5;yes;"[""a""]"\n1;"No; really";IT ;1.500;FALSE;\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", SHEET),
        ("a.csv", f"Tickets, all of them;;;;;\nExported;2026;;;;\n\n{SHEET}Total;;;2.750,5;;"),
        ("a.jsonl", "\n".join(map(json.dumps, TICKETS))),
        ("a.json", json.dumps({"version": 1, "data": TICKETS}, indent=1)),
        ("a.parquet", None),
    ],
    ids=range(5),
)
def test_any_kind_of_file_gives_a_signature_its_fields(name, text):
    if text:
        Path(name).write_text(text)
    else:
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(TICKETS), name)
    assert typed_rows(load_rows(name), FIELDS) == TICKETS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "ticket,team\nHelp,IT", "no column `size`, only ticket, team"),
        ("a.csv", "ticket,size\nHelp,2.5", "Line 2 .* size is '2.5': .* integer"),
        ("a.csv", "ticket,size\nHelp,2\nMore,#DIV/0!", "Line 3 .* '#DIV/0!': it needs a value"),
        ("a.csv", "ticket;size\nHelp;1.500", "decimals or thousands.* write 1500"),
        ("a.csv", "ticket,Size,SIZE\nHelp,1,2", "two columns"),
        ("a.parquet", "ticket,size", "as Parquet"),
        ("a.xlsx", "PK", "as CSV"),
        ("data/a.csv", None, "no file"),
        ("tickets", None, "neither a file nor a data set"),
    ],
    ids=range(9),
)
def test_rows_that_do_not_fit_the_fields_are_refused_with_the_cause(name, text, message):
    if text:
        Path(name).write_text(text)
    with pytest.raises(BadInput, match=message):
        typed_rows(load_rows(name), {"ticket": str, "size": int})
