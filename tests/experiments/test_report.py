import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from rapoa.experiments.report.figures import FIGURES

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


def test_a_single_run_is_reported_and_an_unknown_name_is_refused(rapoa, serve):
    rapoa("evaluate", "--api-base", serve().url, "--seeds", "500-501", "--set", "max_steps=2", "--out", "alone")
    code, _, errors = rapoa("report", "along")
    assert code == 2 and "alone" in errors
    code, report, _ = rapoa("report", "--json")
    assert (code, report["results"]) == (0, 1) and "success" in report["figures"] and "curves" not in report["figures"]
