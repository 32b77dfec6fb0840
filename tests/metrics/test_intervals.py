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
