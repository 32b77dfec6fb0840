"""Exploring and labelling by a chart, with no model."""

import random
from collections import deque

import pytest
from rapoa.envs import episodes, make
from rapoa.optimizers.rapoa.hindsight.rewards import Rewards

from tests.fakes.maze import Maze, name


def explored(env, longest=60):
    source = Rewards(longest, random.Random(0))
    source.explore(episodes(env, range(100)), 72, lambda: None)
    return source


@pytest.mark.parametrize("layout", range(8))
def test_every_lesson_of_a_maze_is_a_step_of_the_shortest_way(layout):
    source = explored(f"tests.fakes.maze:Maze?layout={layout}&cost={layout % 2}")
    doors, distance, queue = Maze(layout).doors, {(4, 4): 0}, deque([(4, 4)])
    while queue:
        for to in doors[here := queue.popleft()].values():
            if to not in distance:
                distance[to] = distance[here] + 1
                queue.append(to)
    nearer = {
        name(at): tuple(side for side, to in own.items() if distance[to] < distance[at]) for at, own in doors.items()
    }
    taught = {lesson.text: lesson.right for lesson in source.lessons([])}
    assert name((0, 0)) in taught and taught.items() <= nearer.items() and len(source.explorer.paths) < 30


@pytest.mark.parametrize("env", ["tests.fakes.maze:Maze?slips=0.3", "tests.fakes.games:Journey", "gym/FrozenLake-v1"])
def test_no_chart_is_trusted_where_chance_decides_or_a_fit_will_do(env):
    assert not explored(env, 12).explorer.chart.holds


def test_the_way_along_the_cliff_is_found_from_rewards_alone():
    taught = {lesson.text: lesson.answer for lesson in explored("gym/CliffWalking-v1", 100).lessons([])}
    with make("gym/CliffWalking-v1") as game:
        observation, _ = game.reset(seed=0)
        for _ in range(13):
            observation, reward, over, _, _ = game.step(taught[observation["text"]])
            assert reward == -1
    assert over
