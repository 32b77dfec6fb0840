import random
import time

import pytest
from rapoa.envs import episodes
from rapoa.metrics import episode_return
from rapoa.optimizers import RAPOA
from rapoa.programs import SPA
from rapoa.programs.runtime.allowance import listed_price

from tests.fakes.scripted import reply

TRAINSET = episodes("babyai/goto", range(42, 82))


def compiled(**settings):
    optimizer = RAPOA(episode_return, analyzer_tokens=500, mutator_tokens=500, **settings)
    assert isinstance(optimizer.compile(SPA(max_steps=12), trainset=TRAINSET), SPA)
    assert all(candidate.verdict != "open" for candidate in optimizer.lineage)
    return optimizer.usage


@pytest.mark.parametrize("seed", range(4))
def test_tokens_stay_under_the_cap_however_many_workers(model, seed):
    rng = random.Random(seed)
    cap, requests = rng.randrange(20_000, 90_000), model()
    compiled(max_tokens=cap, num_threads=rng.choice([1, 32]), protocol=rng.choice(["race", "paper"]))
    spent = sum(len(system + question) // 4 + len(reply(system, question, s)) // 4 for system, question, s in requests)
    assert cap / 2 < spent <= cap


def test_money_stays_under_the_cap(model):
    model()
    usage = compiled(max_cost=0.1, prices={"scripted": (2, 10)})
    assert 0.05 < (2 * usage.prompt_tokens + 10 * usage.completion_tokens) / 1e6 <= 0.1


def test_money_without_a_price_is_refused_before_any_call(model):
    requests = model()
    with pytest.raises(ValueError, match="price of scripted"):
        compiled(max_cost=1)
    assert not requests
    assert listed_price("openai/gpt-4o") == (2.5, 10)


def test_no_call_starts_after_the_time_is_up(model, monkeypatch):
    real = time.monotonic
    requests = model()
    monkeypatch.setattr(time, "monotonic", lambda: real() + 3600 * (len(requests) >= 30))
    compiled(max_minutes=30, num_threads=1)
    assert len(requests) == 30
