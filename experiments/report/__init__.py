"""`rapoa report`: figures, tables and one HTML page, from the tracking store."""

from pathlib import Path
from typing import Any

from ...external.tracking.mlflow_read import Store
from ...external.tracking.store import tracking_uri
from ..config.sources import load_dotenv
from ..display.terminal import Output, plain
from .figures import draw_all
from .joining import read_entries
from .page import write_page
from .tables import outcomes, write_tables


def run(flags: dict[str, Any]) -> Output:
    load_dotenv()
    store, out = Store(tracking_uri()), Path(flags["out"]).expanduser()
    entries, trials = read_entries(store, flags["groups"])
    out.mkdir(parents=True, exist_ok=True)
    (figures, lacking), tables = draw_all(entries, out), write_tables(entries, trials, out)
    write_page(entries, figures, tables, store, out / "report.html")
    data = {"results": len(entries), "figures": list(figures), "tables": list(tables), "page": str(out / "report.html")}
    data["outcomes"] = [{"name": name, "task": task, **result.as_data()} for name, task, result in outcomes(entries)]
    parts: list[Any] = [
        plain(f"{len(entries)} results: {len(figures)} figures (PDF, PNG) and {len(tables)} tables (LaTeX, CSV)."),
        *([plain(f"These runs have nothing for: {', '.join(lacking)}.", "dim")] if lacking else []),
        plain(f"Open {data['page']}", "bold"),
    ]
    return Output(data, parts)
