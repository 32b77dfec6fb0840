"""What a search leaves in its folder for people: the program, the result, and the prompts as text."""

import itertools
import json
import logging
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import dspy

from ...optimizers.core.candidates import fingerprint
from ...optimizers.core.events import Best, Event, Finished, Judged, Started, Tested
from ...optimizers.core.result import Result
from ...programs import Outage
from ...programs.runtime.digest import digest
from ...programs.runtime.instructions import prompts_of, with_prompts
from ...programs.runtime.stored import check_format
from ..files import replacing, write_record

FORMAT = 1  # of result.json
PROGRAM, CANDIDATE, RESULT = "program.json", "candidate.json", "result.json"


class RunFolder:
    """`program.json` changes only when `compile` returns, and the result that it held is first copied to `earlier/`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _stored(path)  # one from a newer release is refused before anything is played
        self._start: dspy.Module | None = None  # of the search that is under way
        self._unchanged = self._candidate = ""  # fingerprints of the start, and of candidate.json
        self._kept: dict[int, dict[str, str]] = {}  # the prompts that each accepted edit wrote

    def hear(self, event: Event) -> None:
        try:
            match event:
                case Started(kind="optimize"):
                    self._begin(event.program)
                case Best(prompts, _, program) if self._start:
                    self._keep_candidate(with_prompts(program or self._start, prompts))
                case Judged(candidate) if candidate.verdict == "accepted":
                    self._kept[candidate.number] = {name: candidate.prompts[name] for name in candidate.modules}
                case Judged(candidate):
                    self._kept.pop(candidate.number, None)
                case Finished(program=program, result=result) if program and result:
                    self._conclude(program, result)
                case Tested(result) if stored := _current(self.path):
                    write_record(self.path / RESULT, FORMAT, stored | {"result": result.as_data()})
        except (OSError, RuntimeError) as error:  # DSPy wraps a failed write in the latter
            raise Outage(f"{self.path} cannot be written. {error}") from None

    def _begin(self, start: dspy.Module) -> None:
        self._start, self._unchanged, self._candidate, self._kept = start, fingerprint(start), "", {}
        if not (self.path / PROGRAM).exists() or _is_placeholder(self.path):
            self._replace(start, None)

    def _keep_candidate(self, program: dspy.Module) -> None:
        if (found := fingerprint(program)) not in (self._unchanged, self._candidate):
            with replacing(self.path / CANDIDATE) as unfinished:
                save_program(program, unfinished)
            self._candidate = found

    def _conclude(self, program: dspy.Module, result: Result) -> None:
        self._start = None
        self._replace(program, json.loads(json.dumps(result.as_data())))
        texts = prompts_of(program)
        for number, prompts in self._kept.items() if result.improved else ():
            texts |= {f"edits/{number:03}-{name}": text for name, text in prompts.items()}
        write_texts(self.path / "prompts", {f"{name}.txt": text for name, text in texts.items()})
        if self._candidate == fingerprint(program):
            (self.path / CANDIDATE).unlink(missing_ok=True)

    def _replace(self, program: dspy.Module, result: dict[str, Any] | None) -> None:
        save_program(program, new := self.path / f".{PROGRAM}")
        content, stored = _content(new), _stored(self.path)
        same = content == _content(self.path / PROGRAM)
        if same and stored.get("program") == content and stored.get("search") == result:
            new.unlink()  # a replay, which must not undo the figures of a test
            return
        nothing_lost = _is_placeholder(self.path) or (same and not (self.path / RESULT).exists())
        if not nothing_lost or (self.path / "prompts").exists():
            self._set_aside()
        new.unlink() if same else new.replace(self.path / PROGRAM)
        write_record(self.path / RESULT, FORMAT, {"program": content, "result": result, "search": result})

    def _set_aside(self) -> None:
        found = [*program_files(self.path / PROGRAM), self.path / RESULT, *self.path.glob("prompts/**/*.txt")]
        files = {path.relative_to(self.path): path.read_bytes() for path in found if path.is_file()}
        if not files:
            return
        places = (self.path / "earlier" / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists() or _holds(place, files))
        for name, data in files.items():
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(place / name) as unfinished:
                unfinished.write_bytes(data)
        shutil.rmtree(self.path / "prompts/edits", ignore_errors=True)
        logging.getLogger("rapoa").warning("The folder's earlier result is kept in %s.", place)


def read_result(folder: str | Path) -> Result | None:
    """Of the folder's `program.json`. None while that is only the start, or if an earlier release wrote it."""
    data = _current(Path(folder)).get("result")
    return Result.from_data(data) if data else None


def save_program(program: dspy.Module, path: Path) -> None:
    """Without its models, whose settings may hold keys."""
    program = program.deepcopy()
    program.set_lm(None)
    program.save(path)


def program_files(program: Path) -> list[Path]:
    """A saved program, and the weights beside it that it names."""
    text = program.read_bytes() if program.is_file() else b""
    return [program, *(path for path in program.parent.glob("*.safetensors") if path.name.encode() in text)]


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (path := folder / plain_name(name).replace("..", "_")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")


def plain_name(text: str) -> str:
    """Predictor names such as `steps[0]` hold characters that files' and MLflow's names may not."""
    return re.sub(r"[^\w\-. /]", "_", text)


def _holds(folder: Path, files: Mapping[Path, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == data for name, data in files.items())


def _json(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _content(program: Path) -> str:
    """DSPy adds the versions of Python and of itself, which are no part of the program."""
    return digest(_json(program) | {"metadata": None})


def _stored(folder: Path) -> dict[str, Any]:
    """Empty if result.json is missing, or is a file of the user's."""
    record = _json(folder / RESULT)
    if not {"format", "program"} <= record.keys():
        return {}
    check_format(folder / RESULT, record["format"], FORMAT)
    return record


def _current(folder: Path) -> dict[str, Any]:
    stored = _stored(folder)
    return stored if stored.get("program") == _content(folder / PROGRAM) else {}


def _is_placeholder(folder: Path) -> bool:
    """Whether program.json is the start of a search that has not ended."""
    return _current(folder).get("result", True) is None
