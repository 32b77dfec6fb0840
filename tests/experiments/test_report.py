import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from rapoa.experiments.report.figures import FIGURES
from rapoa.experiments.report.lineage import tree
from rapoa.external import track
from rapoa.optimizers.core import events

from tests.fakes.searches import START, answer, evaluated, search

HOSTILE = r"=1+1 <script>x</script> 50% $a_b$ \input{x} & [δ] 漢"


@pytest.mark.slow
def test_the_report_has_every_figure_and_all_text_stays_text(rapoa, hostile):
    Path("mine.yaml").write_text(
        "tasks: [babyai/goto, babyai/pickup]\nprotocol: paper\ncycles: 2\nbag_size: 4\nanalyzed: 2\npool_size: 2\n"
        "max_steps: 8\ntest_seeds: 500-507\ntest_inference_seeds: 2-3\ntransfer: true\ntransfer_models: [other]\n"
        f"conditions:\n  '{HOSTILE}': {{threshold: 0}}\n  strict: {{threshold: 0.1}}\n",
        encoding="utf-8",
    )
    url = hostile.url
    code, campaign, _ = rapoa("campaign", "mine.yaml", "--api-base", url, "--model", "scripted", "--json")
    assert code == 0 and len(campaign["results"]) == 12
    code, report, _ = rapoa("report", "mine", "--out", "out", "--json")
    assert code == 0 and set(FIGURES) - set(report["figures"]) <= {"peak_tokens", "learning", "workflows"}
    assert all(
        Path(f"out/{name}.{kind}").stat().st_size > 2000 for name in report["figures"] for kind in ("pdf", "png")
    )

    rows = list(csv.DictReader(Path("out/results.csv").read_text(encoding="utf-8").splitlines()))
    own = [each for each in campaign["results"] if not each["transfer_of"]]
    assert {(row["condition"].removeprefix("'"), row["task"], float(row["success"])) for row in rows} == {
        (each["condition"], each["env"], each["success_rate"]) for each in own
    }
    assert not any(row["condition"].startswith("=") for row in rows)
    page = Path(report["page"]).read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and "<ins>+" in page and "data:image/gif" in page
    assert "&lt;img src=http" in page and not re.search(r"<[^>]*(src|href)=.?http", page)
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is needed to compile the tables")
    subprocess.run(["pdflatex", "-halt-on-error", "tables.tex"], cwd="out", check=True, capture_output=True)


@pytest.fixture
def few_figures(monkeypatch):
    monkeypatch.setattr("rapoa.experiments.report.figures.FIGURES", {name: FIGURES[name] for name in ["gains"]})


def test_an_evaluation_alone_is_reported_and_an_unknown_name_is_refused(rapoa, model, few_figures):
    model(answer)
    with track("alone"):
        evaluated(START, "agent")
    code, _, errors = rapoa("report", "along")
    assert code == 2 and "alone" in errors
    code, report, _ = rapoa("report", "--json")
    assert (code, report["results"], report["outcomes"], report["figures"]) == (0, 1, [], [])


def test_the_report_begins_with_the_results_and_keeps_namesakes_apart(rapoa, model, few_figures):
    model(answer)
    with track("first/run", {"rapoa.task": "tickets.csv"}):
        program, result = search()
        tested = result.measured(evaluated(START, "start").scores, evaluated(program, "result").scores)
        events.emit(events.Tested(tested))
    with track("second/run", {"rapoa.task": "tickets.csv"}):
        _, untested = search(confirmed=False)
    report = rapoa("report", "run", "--json")[1]
    assert report["outcomes"] == [
        {"name": f"run (run {number})", "task": "tickets.csv", **each.as_data()}
        for number, each in enumerate((tested, untested), 1)
    ]
    head = re.sub(r"<[^>]*>", "", Path(report["page"]).read_text().partition("<figure")[0])
    assert re.search(r"start 0.500\s+result 1.000\s+gain \+0.500\s+95% interval", head) and "[demonstration]" in head
    (row,) = csv.DictReader(Path("runs/report/results.csv").read_text().splitlines())
    assert [float(row[name]) for name in ("start", "gain", "gain low", "gain high")] == [0.5, *tested.gain]
    assert [each["improved"] for each in rapoa("report", "second/run", "--json")[1]["outcomes"]] == [False]


def test_an_edit_stands_under_the_one_that_it_built_on():
    made = [("accepted", []), ("rejected", []), ("rejected", [1]), ("accepted", [1, 3]), ("rejected", [1])]
    edits = [{"number": n, "verdict": verdict, "builds_on": earlier} for n, (verdict, earlier) in enumerate(made, 1)]
    nodes = [(depth, edit and edit["number"], [e["number"] for e in leaves]) for depth, edit, leaves in tree(edits)]
    assert nodes == [(0, None, [2]), (1, 1, [5]), (2, 3, []), (3, 4, [])]
