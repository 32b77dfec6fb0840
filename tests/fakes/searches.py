"""Scripted searches: the events of an optimizer, with whatever outcome a test needs, and no model."""

import dspy
from rapoa.metrics import Estimate
from rapoa.optimizers import evaluate
from rapoa.optimizers.core.candidates import Candidate, program_diff
from rapoa.optimizers.core.events import Best, CycleBegan, Finished, Judged, Started, emit
from rapoa.optimizers.core.result import Result
from rapoa.programs import Usage
from rapoa.programs.runtime.instructions import prompts_of, with_prompts

START = dspy.Predict(dspy.Signature("ticket -> desk", "Name the desk."))
TICKETS = [dspy.Example(ticket=f"Ticket {n}", desk="sales").with_inputs("ticket") for n in range(4)]
GAIN = Estimate(0.3, 0.1, 0.5)


def edited(rule):
    return with_prompts(START, {"self": f"Name the desk.\n{rule}"}, {"self": [{"ticket": "Refund?", "desk": "sales"}]})


def begin(rule="Be brief.", key="search", edits=1):
    """Every edit but the first is rejected, and builds on that one."""
    emit(Started("optimize", key, {"optimizer": "scripted", "self_model": "scripted"}, START, prompts_of(START), 10))
    emit(Best(prompts_of(START), 0.2))
    best = edited(rule)
    for number in range(1, edits + 1):
        emit(CycleBegan(number))
        verdict, earlier = ("accepted", ()) if number == 1 else ("rejected", (1,))
        made = number, prompts_of(START), prompts_of(best), {"change": rule}, Usage()
        emit(Judged(Candidate(*made, verdict, "By script.", number, builds_on=earlier), ()))
        emit(Best(prompts_of(best), 0.9, best))
    return best


def search(rule="Be brief.", key="search", edits=1, confirmed=True):
    best = begin(rule, key, edits)
    program, result = START, Result(False, "Nothing was kept.", start_score=0.25, result_score=0.25, examples=8)
    if confirmed:
        program, result = best, Result(True, f"{rule} helped.", program_diff(START, best), (), 0.25, 0.55, GAIN, 8)
    emit(Finished(prompts_of(program), {"episodes": 10}, Usage(), program, result))
    return program, result


def answer(system, question, seed=None):
    """Right on even tickets, and on all once it is told to be brief."""
    right = "brief" in system or "Ticket 0" in question or "Ticket 2" in question
    return f"<desk>{'sales' if right else 'repairs'}</desk>"


def evaluated(program, label):
    return evaluate(program, TICKETS, lambda gold, said, *_: float(gold.desk == said.desk), label=label)
