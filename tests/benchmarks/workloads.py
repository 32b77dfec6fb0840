"""One job for each feature, as a script and as a command. `n` is its size.

The room's 3 distractors, the seeds and the questions are used nowhere else, so no default was tuned to them.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dspy
from rapoa.envs import episodes
from rapoa.external import connect, load_questions, track
from rapoa.external.datasets import load_rows
from rapoa.metrics import answer_correct, episode_return
from rapoa.metrics.exact import exact_match
from rapoa.optimizers import ACON, ARC, RAPOA, Rival, evaluate
from rapoa.programs import SPA, RobustCoT, Workflow, compressed, load_workflow
from rapoa.programs.compression.context import EVERYTHING

ROOM, VAULT, TINY = "babyai/goto?distractors=3", "vault/default", "HuggingFaceTB/SmolLM2-135M-Instruct"
FIRST, TRAINING, SEED = 70_000, range(80_000, 84_000), 77
STEPS = 4  # of a search's episodes, which leaves our own work the larger share
SEEDED = f"--seed {SEED} --seeds {FIRST} --set train_seeds={TRAINING[0]}-{TRAINING[-1]}"
SEARCH = f"--env {ROOM} --set max_steps={STEPS} {SEEDED}"
SHORT: dict[str, Any] = {"max_tokens": 16}  # for real models


class Workload(NamedTuple):
    unit: str
    size: int  # the usual one
    model: str | None  # one of the scripted server's, or a real one
    command: Callable[[int], str]
    script: Callable[[int], Any] | None = None  # if the library has the feature; returns something with `usage`
    out: str | None = None  # its run folder
    after: str | None = None  # the workload whose files it uses
    needs: str = "dspy"  # a module


def seeds(n: int) -> str:
    return f"--seeds {FIRST}-{FIRST + n - 1}"


def played(agent: Any, env: str, n: int) -> Any:
    return evaluate(agent, episodes(env, range(FIRST, FIRST + n)), episode_return)


def searched(optimizer: Any, agent: Any = None, env: str = ROOM) -> Any:
    optimizer.compile(agent or SPA(max_steps=STEPS), trainset=episodes(env, TRAINING))
    return optimizer


def forgetful() -> Any:
    return compressed(RobustCoT(history=EVERYTHING), history_threshold=150)


def trained(n: int) -> Any:
    optimizer = ARC(answer_correct, max_episodes=n, seed=SEED)
    optimizer.compile(Workflow(), trainset=load_questions("training.jsonl"))
    return optimizer


def playing(env: str, size: int, steps: int, needs: str = "dspy", model: str = "room") -> Workload:
    return Workload(
        "episodes",
        size,
        model,
        lambda n: f"evaluate --env {env} --set max_steps={steps} {seeds(n)}",
        lambda n: played(SPA(max_steps=steps), env, n),
        f"play-{env.partition('/')[0]}-{steps}",
        needs=needs,
    )


def searching(name: str, setting: str, size: int, optimizer: Callable[..., Any], flags: str = "") -> Workload:
    return Workload(
        setting.removeprefix("max_"),
        size,
        "room",
        lambda n: f"optimize {SEARCH} {flags} --set {setting}={n}",
        lambda n: searched(optimizer(episode_return, seed=SEED, **{setting: n})),
        name,
    )


def asking(name: str, flags: str, program: Callable[[], Any], **more: Any) -> Workload:
    return Workload(
        "questions",
        200,
        "questions",
        lambda n: f"arc evaluate --dataset test.jsonl {flags}",
        lambda n: evaluate(program(), load_questions("test.jsonl"), answer_correct),
        name,
        **more,
    )


def classifying(size: int, search: bool) -> Workload:
    """A search keeps its usual budget, so a larger file adds no call to it."""

    def script(n: int) -> Any:
        rows, program = load_rows(f"tickets-{n}.csv"), dspy.Predict("ticket -> desk")
        examples = [dspy.Example(ticket=row["Ticket"], desk=row["Desk"]).with_inputs("ticket") for row in rows]
        if not search:
            return evaluate(program, examples, exact_match)
        optimizer = RAPOA(exact_match, max_episodes=200, seed=SEED)
        optimizer.compile(program, trainset=examples)
        return optimizer

    words = f"optimize --max-episodes 200 --seed {SEED} --set test_size=20" if search else "evaluate"
    out = f"classifier-{size}-{search}"
    return Workload(
        "rows", size, "desks", lambda n: f"{words} --dataset tickets-{n}.csv --signature ticket->desk", script, out
    )


EVALUATE, RACE = playing(ROOM, 20, 64), searching("race", "max_episodes", 640, RAPOA)
COMPARE = f"compare {SEARCH} --optimizers rapoa,mipro,simba,copro,bootstrap"
SWEEP = f"sweep {SEARCH} --max-episodes 32 --validation-seeds 90000-90009"
CAMPAIGN = f"campaign baselines --env {ROOM} {seeds(5)} --set max_steps={STEPS} --set test_inference_seeds=2"
COMPRESSING, EMBEDDER = f"--env {VAULT} --threshold 150", "sentence_transformers"
WORKLOADS = {
    "first run": playing(ROOM, 1, 1),
    "check": Workload("", 1, "room", lambda n: f"check --env {ROOM}"),
    "evaluate": EVALUATE,
    "replays": EVALUATE._replace(command=lambda n: f"{EVALUATE.command(n)} --gif", script=None, after="evaluate"),
    "crafter": playing("crafter/default", 2, 100, "crafter"),
    "textworld": playing("textworld/coin_collector?level=4", 1, 20, "textworld"),
    "minihack": playing("minihack/Corridor-R3", 2, 100),
    "nethack": playing("nethack/score", 2, 100),
    "race": RACE,
    "resume": RACE._replace(after="race"),
    "paper": searching("paper", "cycles", 5, partial(RAPOA, protocol="paper"), "--protocol paper"),
    "gepa": searching("gepa", "max_episodes", 100, partial(Rival, "gepa"), "--optimizer gepa"),
    "compare": Workload("episodes", 32, "room", lambda n: f"{COMPARE} --max-episodes {n}", out="compare"),
    "sweep": Workload("trials", 4, "room", lambda n: f"{SWEEP} --trials {n}", out="sweep"),
    "dry run": Workload("jobs", 60, None, lambda n: f"{CAMPAIGN} --run-seeds 1-{n // 6} --dry-run"),
    "campaign": Workload("jobs", 24, "room", lambda n: f"{CAMPAIGN} --run-seeds 1-{n // 6}", out="campaign"),
    "status": Workload("jobs", 24, None, lambda n: "status campaign", after="campaign"),
    "report": Workload("jobs", 24, None, lambda n: "report campaign", after="campaign"),
    "acon run": Workload(
        "episodes",
        50,
        "vault",
        lambda n: f"acon run {COMPRESSING} {seeds(n)}",
        lambda n: played(forgetful(), VAULT, n),
        "teacher",
    ),
    "long episode": Workload(
        "steps",
        200,
        "vault",
        lambda n: f"acon run {COMPRESSING} --env {VAULT}?rooms={n} {seeds(1)}",
        lambda n: played(forgetful(), f"{VAULT}?rooms={n}", 1),
        "long",
    ),
    "acon optimize": Workload(
        "tasks",
        40,
        "vault",
        lambda n: f"acon optimize {COMPRESSING} {SEEDED} --set tasks={n}",
        lambda n: searched(ACON(episode_return, tasks=n, seed=SEED), forgetful(), VAULT),
        "acon",
    ),
    "acon export": Workload("episodes", 50, None, lambda n: "acon export teacher", after="acon run"),
    "acon distill": Workload(
        "rows", 4, None, lambda n: f"acon distill rows.jsonl --base {TINY} --epochs 1", out="adapter", needs="trl"
    ),
    "adapter": playing(ROOM, 2, 2, "trl", "adapter")._replace(after="acon distill", out="play-adapter"),
    "embedded": playing(ROOM, 4, 3, model=TINY),
    "data set": Workload(
        "rows",
        10_000,
        "questions",
        lambda n: "arc evaluate --dataset large.jsonl --workflow direct --episodes 10",
        lambda n: evaluate(Workflow(), load_questions("large.jsonl")[:10], answer_correct),
        "large",
    ),
    "rows": classifying(100, search=False),
    "many rows": classifying(1000, search=False),
    "classifier": classifying(100, search=True),
    "large classifier": classifying(1000, search=True),
    "export": Workload("", 1, None, lambda n: "export classifier-100-True", after="classifier"),
    "workflow": asking("workflow", "--workflow verify", partial(Workflow, "verify")),
    "arc train": Workload(
        "episodes",
        500,
        "questions",
        lambda n: f"arc train --dataset training.jsonl --episodes {n} --seed {SEED} --set questions=1",
        trained,
        "arc",
        needs=EMBEDDER,
    ),
    "policy": asking(
        "program",
        "--program arc/program.json",
        partial(load_workflow, "arc/program.json"),
        after="arc train",
        needs=EMBEDDER,
    ),
    "arc compare": Workload(
        "episodes",
        64,
        "questions",
        lambda n: f"arc compare --dataset training.jsonl --episodes {n} --set questions=10",
        out="arc-compare",
        needs=EMBEDDER,
    ),
}


def run_script() -> None:
    name, size, model, *server = sys.argv[1:]
    workload: Any = WORKLOADS[name]
    lm = connect(model, server, **({} if server else SHORT))
    with dspy.context(lm=lm), track(workload.out):
        usage = workload.script(int(size)).usage
    print(json.dumps({"usage": usage.model_dump()}))
