import numpy as np
import pytest
from rapoa.metrics import over_runs
from scipy import stats


def test_one_run_gives_students_interval():
    scores = [0.1, 0.9, 0.0, 0.4, 0.7]
    assert over_runs([scores])[1:] == pytest.approx(stats.t.interval(0.95, 4, np.mean(scores), stats.sem(scores)))


@pytest.mark.parametrize(("runs", "seeds"), [(0.3, 0.1), (0.02, 0.3), (0, 0)])
def test_the_interval_covers_the_truth_whether_runs_or_seeds_vary_more(runs, seeds):
    rng = np.random.default_rng(0)
    tables = (rng.normal(0, runs, (4, 1)) + rng.normal(0, seeds, 20) + rng.normal(0, 0.3, (4, 20)) for _ in range(500))
    assert 0.91 < np.mean([each.low < 0 < each.high for each in map(over_runs, tables)]) < 0.995


@pytest.mark.parametrize(("wins", "count"), [(0, 2), (2, 2), (0, 20), (20, 20)])
def test_a_unanimous_sample_gets_the_exact_binomial_interval(wins, count):
    assert over_runs([[wins / count] * count])[1:] == pytest.approx(stats.binomtest(wins, count).proportion_ci())


def test_unanimous_differences_show_a_gain_only_once_a_sign_test_would():
    assert [over_runs([[0.5] * count], signed=True).low > 0 for count in (2, 5, 6)] == [False, False, True]


def test_a_share_of_passes_has_its_interval_between_none_and_all():
    assert over_runs([[1, 1, 1, 0]]).high == 1 and over_runs([[0, 0, 0, 1]]).low == 0
    assert over_runs([[0, 0, 0, 1]], signed=True).low < 0
