import random

import dspy
import pytest
from rapoa.metrics import episode_return, paired
from scipy import stats


@pytest.mark.parametrize("seed", range(12))
def test_interval_and_signed_rank_agree_with_scipy(seed):
    rng = random.Random(seed)
    size = rng.choice([5, 12, 30, 300])
    first, second = [rng.random() for _ in range(size)], [rng.random() + 0.1 for _ in range(size)]
    result = paired(first, second)
    assert (result.low, result.high) == pytest.approx(tuple(stats.ttest_rel(second, first).confidence_interval()))
    assert result.p_value == pytest.approx(stats.wilcoxon(second, first, alternative="greater").pvalue)
    assert paired(second, first).mean == pytest.approx(-result.mean)


def test_tied_differences_get_the_exact_chance():
    assert paired([0] * 6, [1, 1, 1, 1, 1, -1]).p_value == pytest.approx(7 / 64)


def test_too_few_differences_give_no_test_and_no_gain():
    assert paired([0, 0, 0, 0, 0], [1, 1, 1, 0, 0]).p_value is None
    assert not paired([0], [1]).shows_gain


def test_the_metric_takes_two_to_five_arguments():
    prediction = dspy.Prediction(reward=0.5)
    assert episode_return(None, prediction) == episode_return(None, prediction, None, None, None) == 0.5
