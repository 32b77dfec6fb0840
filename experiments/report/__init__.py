"""`rapoa report`: figures, tables and one HTML page, from the tracking store."""

from pathlib import Path
from typing import Any

from ...external.tracking.mlflow_read import Store
from ...external.tracking.store import tracking_uri
from ..config.sources import load_dotenv
from ..display.terminal import Result, plain
from .figures import draw_all
from .page import write_page
from .results import read_results
from .tables import write_tables


def run(flags: dict[str, Any]) -> Result:
    load_dotenv()
    store, out = Store(tracking_uri()), Path(flags["out"]).expanduser()
    results = read_results(store, [Path(name).name for name in flags["groups"]])
    out.mkdir(parents=True, exist_ok=True)
    (figures, lacking), tables = draw_all(results, out), write_tables(results, out)
    write_page(results, figures, tables, store, out / "report.html")
    data = {"results": len(results), "figures": list(figures), "tables": list(tables), "page": str(out / "report.html")}
    parts: list[Any] = [
        plain(f"{len(results)} results: {len(figures)} figures (PDF, PNG) and {len(tables)} tables (LaTeX, CSV)."),
        *([plain(f"These runs have nothing for: {', '.join(lacking)}.", "dim")] if lacking else []),
        plain(f"Open {data['page']}", "bold"),
    ]
    return Result(data, parts)
