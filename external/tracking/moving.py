"""MLflow stores absolute paths to its artifacts, and has no call to change them. This is our one use of its tables."""

import sqlite3
from contextlib import closing
from pathlib import Path


def follow_move(file: Path, artifacts: Path) -> None:
    """Point an SQLite store that was moved or copied at the `artifacts` folder that came with it."""
    with closing(sqlite3.connect(file, timeout=20)) as db, db:
        elsewhere = (
            "SELECT experiment_id, artifact_location FROM experiments "
            "WHERE artifact_location LIKE 'file:///%artifacts' AND artifact_location != ?"
        )
        for experiment, location in db.execute(elsewhere, [artifacts.as_uri()]).fetchall():
            runs = [run for (run,) in db.execute("SELECT run_uuid FROM runs WHERE experiment_id = ?", [experiment])]
            moved, home = [run for run in runs if (artifacts / run).is_dir()], Path.from_uri(location).parent
            # Otherwise it is a place that the user chose, or the artifacts have stayed behind.
            if moved or (not runs and (not home.exists() or (home / file.name).exists())):
                db.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                    [artifacts.as_uri(), experiment],
                )
                moved += [run for run in runs if not (Path.from_uri(location) / run).is_dir()]  # they have no file yet
                db.executemany(
                    "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
                    [((artifacts / run / "artifacts").as_uri(), run) for run in set(moved)],
                )
