import pytest
from rapoa.experiments.cli.flags import parser

from tests.benchmarks import features
from tests.benchmarks.commands import measured
from tests.benchmarks.workloads import WORKLOADS


def test_every_command_has_a_workload_but_those_that_serve_or_download():
    parsed = [vars(parser().parse_args(each.command(each.size).split())) for each in WORKLOADS.values()]
    commands = set(parser()._subparsers._group_actions[0].choices)
    assert commands - {each["command"] for each in parsed} == {"serve", "ui"}


def test_peak_memory_is_of_the_measured_process_alone(tmp_path):
    small, large = (measured(tmp_path, f"b = b'x' * {size}; print({{}})", []).megabytes for size in (0, 200_000_000))
    assert small < 50 and large - small == pytest.approx(200, abs=10)


@pytest.mark.slow
def test_a_feature_is_timed_through_both_interfaces_at_both_sizes(capsys):
    features.main(["first run"])
    name, _, calls, *figures, _ = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (name, calls, [each.count(" / ") for each in figures]) == ("first run", "2 / 20", [1] * 4)
