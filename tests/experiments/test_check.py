"""`rapoa check` says Ready only where the run would start."""

from pathlib import Path

import pytest
from rapoa.external.lm.chat_server import completion, refusal

from tests.fakes.scripted import scripted_answer

OVERFLOW = refusal(400, "request exceeds the available context size")


def questions(answer):
    """Answers the analyzer's and the mutator's questions so, and the agent as usual."""
    return lambda body: (body["temperature"] > 0 and answer(body)) or scripted_answer(body)


def test_the_questions_carry_the_runs_settings(rapoa, serve):
    server = serve()
    words = ("--set", "sampling={max_tokens: 99, top_p: 0.5}", "--set", "mutator_tokens=777")
    assert rapoa("check", "--api-base", server.url, *words)[0] == 0
    sent = [(body["max_tokens"], body["temperature"], body["top_p"]) for body in server.bodies]
    assert sent == [(99, 0, 0.5), (99, 0, 0.5), (32768, 0.7, 0.5), (777, 0.7, 0.5)]


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (questions(lambda body: len(str(body)) > 9000 and OVERFLOW), 0, "shortened"),
        (questions(lambda _: OVERFLOW), 2, "larger context"),
        (questions(lambda _: completion(None, "length")), 2, "empty reply"),
        (lambda _: OVERFLOW, 2, "context"),
    ],
)
def test_what_a_small_context_means_for_the_run_is_said(rapoa, serve, answer, status, words):
    found, output, errors = rapoa("check", "--api-base", serve(answer).url)
    assert found == status and words in output + errors


@pytest.mark.parametrize(("reply", "status", "words"), [("<desk>sales</desk>", 0, "3 of 3"), ("", 2, "no usable")])
def test_a_data_sets_program_is_tried_on_a_few_examples(rapoa, serve, reply, status, words):
    Path("tickets.csv").write_text("ticket,desk\n" + "".join(f"Ticket {n},sales\n" for n in range(40)))
    server = serve(lambda _: completion(reply, tokens=(9000, 3)))
    task = ("--dataset", "tickets.csv", "--signature", "ticket -> desk")
    found, output, errors = rapoa("check", *task, "--api-base", server.url)
    assert found == status and words in output + errors
