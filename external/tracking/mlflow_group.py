"""The MLflow run that holds the jobs of a comparison, a sweep or a campaign, or the losses of a training."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...optimizers.core.result import Result
from ...programs.runtime.digest import digest
from .folder import program_files, write_texts
from .store import tracking_uri, warn_of


class Group:
    """As with all tracking, a failure is announced and the work goes on."""

    def __init__(self, kind: str, name: str, folder_id: str | None, settings: Mapping[str, Any] | None = None) -> None:
        from .mlflow_run import PARENT, TrackedRun

        self.tags = {"rapoa.group": name}  # for the jobs' runs
        self._kind, self._uri, self._run = kind, tracking_uri(), None
        with self._tolerating():
            tags = {"rapoa.kind": kind, "rapoa.folder": str(folder_id)}
            self._run = TrackedRun.open(self._uri, digest(folder_id, kind), name, tags)
            self.tags[PARENT] = self._run.id
            self._run.record(settings=settings)

    def log(self, figures: Mapping[str, float], step: int = 0) -> None:
        if self._run is None:
            return
        with self._tolerating():
            for name, value in figures.items():
                self._run.plot(name, {step: value})

    def end(
        self, status: str, results: Mapping[str, Result] | None = None, data: Any = None, program: Path | None = None
    ) -> None:
        """`results` are a comparison's optimizers, or a sweep's winner, whose `program` is stored too."""
        if self._run is None:
            return
        with self._tolerating():
            with self._run.artifacts() as folder:
                write_texts(folder, {"results.json": json.dumps(data, indent=1)} if data else {})
                for file in program_files(Path(program)) if program else ():
                    shutil.copyfile(file, folder / file.name)
            if results:
                self._show(self._run, results)
        with self._tolerating():
            self._run.end(status)

    def _show(self, run: Any, results: Mapping[str, Result]) -> None:
        from PIL import Image

        from .gains import gains_chart
        from .mlflow_run import description, versioned

        standings = {name: result.as_data() for name, result in results.items()}
        if run.tags.get("rapoa.shown") == (shown := digest(standings)):
            return
        ranked = sorted(results.items(), key=lambda row: -row[1].gain.mean)
        lines, figures, tags = [f"{name}: {result}" for name, result in ranked], {}, {"rapoa.shown": shown}
        with run.artifacts() as folder:
            write_texts(folder, {"standings.json": versioned(results=standings)})
            if self._kind == "sweep":
                ((tags["winner"], winner),) = results.items()
                lines, figures = [f"The winner is {tags['winner']}.", str(winner)], winner.figures
            else:  # MLflow's own charts have neither intervals nor named rows
                gains_chart(ranked).savefig(folder / "gains.png", dpi=160, bbox_inches="tight")
                with Image.open(folder / "gains.png") as chart:
                    run.client.log_image(run.id, chart, key="gains", step=0, synchronous=True)
        run.record(figures, tags | description(*lines))

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn_of(error, self._uri)
