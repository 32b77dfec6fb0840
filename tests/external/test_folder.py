"""What a search leaves in its folder. The searches are scripted."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from rapoa.external.tracking.folder import RunFolder, read_result
from rapoa.external.tracking.text_log import TextLog
from rapoa.optimizers.core import events
from rapoa.programs import BadInput

from tests.fakes.searches import begin, search


def run(work, *arguments, **options):
    with events.listening(RunFolder(Path()).hear), events.listening(TextLog(Path("run.log")).hear):
        return work(*arguments, **options)


def rule(path):
    return json.loads(Path(path).read_text())["signature"]["instructions"].removeprefix("Name the desk.").strip()


def test_an_unconfirmed_candidate_is_never_the_program():
    run(begin)
    assert (rule("program.json"), rule("candidate.json"), read_result(".")) == ("", "Be brief.", None)
    _, result = run(search, confirmed=False)
    assert (rule("program.json"), rule("candidate.json"), read_result(".")) == ("", "Be brief.", result)
    assert [path.name for path in Path("prompts").rglob("*")] == ["self.txt"] and not Path("earlier").exists()


def test_a_result_is_stored_with_its_prompts_and_a_replay_changes_nothing():
    _, result = run(search, edits=2)
    run(events.emit, events.Tested(tested := replace(result, result_score=0.4)))
    run(search, edits=2)
    assert (rule("program.json"), read_result(".")) == ("Be brief.", tested)
    assert not Path("candidate.json").exists() and not Path("earlier").exists()
    assert {str(path): path.read_text() for path in Path("prompts").rglob("*.txt")} == dict.fromkeys(
        ["prompts/self.txt", "prompts/edits/001-self.txt"], "Name the desk.\nBe brief."
    )
    log = Path("run.log").read_text()
    assert log.count("Edit 2 (self) rejected") == 1 and "    +Be brief." in log and str(tested) in log


def test_another_search_leaves_the_result_in_place_until_it_ends_and_then_sets_it_aside(caplog):
    _, first = run(search)
    before = Path("program.json").read_bytes()
    run(begin, "Be kind.")
    assert Path("program.json").read_bytes() == before and read_result(".") == first
    for _ in range(2):
        run(search, "Be kind.", confirmed=False)
        assert rule("program.json") == "" and not Path("prompts/edits").exists()
        run(search)
    assert Path("earlier/1/program.json").read_bytes() == before and read_result("earlier/1") == first
    assert sorted(path.name for path in Path("earlier").iterdir()) == ["1", "2"] and "earlier/1" in caplog.text


@pytest.mark.parametrize("name", ["program.json", "result.json", "prompts/self.txt"])
def test_a_file_of_the_users_is_not_lost(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text('{"mine": 1}')
    run(search)
    assert Path("earlier/1", name).read_text() == '{"mine": 1}' and rule("program.json") == "Be brief."


def test_a_newer_result_is_refused():
    Path("result.json").write_text('{"format": 2, "program": ""}')
    with pytest.raises(BadInput, match="newer release"):
        RunFolder(Path())
