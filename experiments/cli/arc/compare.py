"""ARC beside its baselines, on the same questions and budget. They share one journal, and run one after another."""

import random
from typing import Any

from ....envs.errors import BadInput
from ....metrics import answer_correct
from ....optimizers import ARC, Rival
from ....optimizers.arc.baselines import ConfigurationSearch
from ....optimizers.core.settings import Asking
from ....programs import Usage
from ....programs.workflows import WORKFLOWS, Configuration
from ....programs.workflows.program import policy_type
from ...config.settings import optimizer_name, parse_names
from ...display.scoring import calls
from ...display.terminal import Result, plain
from .job import ArcJob
from .scores import accuracy_table, as_data, on_test

SEARCHES = ("best-fixed", "grid", "greedy")
CONTENDERS = ("arc", "bandit", *SEARCHES, "gepa", "mipro", *WORKFLOWS)
FLAT = {"atoms": "none", "mask": False, "sft_epochs": 0}  # the bandit: all heads at once, and no second policy


def compare(values: dict[str, Any]) -> Result:
    names = list(dict.fromkeys(map(optimizer_name, parse_names(values.pop("optimizers", CONTENDERS)))))
    if unknown := [name for name in names or [""] if name not in CONTENDERS]:
        raise BadInput(f"Unknown optimizer {unknown[0]!r}. With a data set, choose from: {', '.join(CONTENDERS)}.")
    if "program" in values:
        raise BadInput("A comparison starts every optimizer afresh, so it takes no --program.")
    job = ArcJob("arc compare", values)
    if len(job.trainset) < 8:
        raise BadInput("A comparison needs 8 training questions or more.")
    shuffled, size = (
        random.Random(0).sample(job.trainset, len(job.trainset)),
        min(job.config.validation, len(job.trainset) // 4),
    )
    valset, trainset = shuffled[:size], shuffled[size:]
    optimizers = {name: _optimizer(name, job) for name in names}
    job.connect()

    results, usage = {}, Usage()
    with job.running():
        for name, optimizer in optimizers.items():
            program = job.agent.deepcopy()
            if optimizer is None:
                program.configuration = Configuration(WORKFLOWS.index(name))
            elif isinstance(optimizer, ARC):
                optimizer.lm = job.lms["atoms"]
                program = optimizer.compile(program, trainset=trainset)
            else:
                if isinstance(optimizer, Rival):  # they edit the prompts of a reasoner and an answerer
                    optimizer.lm, program = job.lms["analyzer"], program.only("reason")
                program = optimizer.compile(program, trainset=trainset, valset=valset)
            evaluation = on_test(program, job, name)
            results[name] = {"optimizer": name, "episodes_played": optimizer.played if optimizer else 0} | as_data(
                evaluation
            )
            results[name]["mean_return"] = results[name]["accuracy"]
            for each in filter(None, (optimizer, evaluation)):
                usage.merge(each.usage)
            if optimizer:
                program.save(job.folder / f"{name}.json")
    ending = f"{calls(usage)} `rapoa report {job.folder.name}` draws the figures."
    data = {"results": list(results.values()), "usage": usage.model_dump(), "out": str(job.folder)}
    return Result(data, [plain(""), accuracy_table(results), plain(ending)])


def _optimizer(name: str, job: ArcJob) -> Any:
    """Refuses a budget that is too small for it."""
    settings = job.settings
    if name in ("arc", "bandit"):
        policy_type()
        return ARC(answer_correct, **settings | (FLAT if name == "bandit" else {}))
    if name in SEARCHES:
        search = ConfigurationSearch(name, answer_correct, **settings)
        search.trials(job.agent.tools.bits)
        return search
    shared = job.config.part(Asking) | {"max_episodes": job.config.limits[1]}
    return None if name in WORKFLOWS else Rival(name, answer_correct, **shared)
