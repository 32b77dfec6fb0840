"""Any DSPy program and metric: it compiles, its evidence is whole, and the result works as DSPy's users expect."""

import asyncio

import dspy
import pydantic
import pytest
from rapoa.optimizers import RAPOA, Rival, evaluate
from rapoa.optimizers.core.transcripts import illustrated, write_episode
from rapoa.programs import Agent

from tests.fakes import helpdesk
from tests.fakes.helpdesk import RULE, look_up, right, tags, tickets
from tests.fakes.scripted import scripted_lm

PICTURE = "data:image/png;base64,"


class Ticket(pydantic.BaseModel):
    text: str


class Pipeline(dspy.Module):
    def __init__(self):
        self.read, self.route = dspy.Predict("ticket -> gist"), dspy.ChainOfThought("gist -> desk")

    def forward(self, ticket):
        return self.route(gist=self.read(ticket=ticket).gist)


class Awaiting(dspy.Module):
    def __init__(self):
        self.route = dspy.Predict("ticket -> desk")

    async def aforward(self, ticket):
        return await self.route.acall(ticket=ticket)


def taking(kind):
    return dspy.Predict(dspy.Signature({"ticket": (kind, dspy.InputField()), "desk": (str, dspy.OutputField())}))


def billing(inputs, prediction):
    return float(prediction.desk == "billing")


PROGRAMS = {
    "chain": (lambda: dspy.ChainOfThought("ticket -> desk"), str),
    "react": (lambda: dspy.ReAct("ticket -> desk", [look_up], max_iters=3), str),
    "best-of-n": (lambda: dspy.BestOfN(dspy.Predict("ticket -> desk"), 2, billing, 1), str),
    "refine": (lambda: dspy.Refine(dspy.Predict("ticket -> desk"), 2, billing, 1), str),
    "pipeline": (Pipeline, str),
    "aforward": (Awaiting, str),
    "pydantic": (lambda: taking(Ticket), lambda text: Ticket(text=text)),
    "image": (lambda: taking(dspy.Image), lambda text: dspy.Image(f"{PICTURE}{text.replace(' ', '').ljust(12, '+')}")),
    "history": (lambda: taking(dspy.History), lambda text: dspy.History(messages=[{"desk": text}])),
}


@pytest.fixture(autouse=True)
def desk():
    with dspy.context(lm=helpdesk.lm()):
        yield


def evidence(program, metric=right, example=None, chars=4000):
    (rollout,) = evaluate(program, [example or tickets(1)[0]], metric, failure_score=0).rollouts
    return write_episode(rollout, "E1", chars), rollout


@pytest.mark.slow
@pytest.mark.parametrize("kind", PROGRAMS)
def test_it_compiles_and_the_result_is_saved_and_awaited(kind):
    make, wrap = PROGRAMS[kind]
    optimizer, data = RAPOA(right, proposer=helpdesk.proposer, cycles=1, max_episodes=60), tickets(40, wrap)
    result = optimizer.compile(make(), trainset=data)
    assert optimizer.result.improved and optimizer.usage.calls >= optimizer.played / 2
    result.save("result.json")
    (loaded := make()).load("result.json")
    assert evaluate(loaded, data[:2], right).scores == [1, 1]
    if hasattr(result, "aforward"):
        assert asyncio.run(result.acall(**data[0].inputs())).desk == "billing"


def test_react_plays_inside_an_agent():
    class Looking(Agent):
        def __init__(self):
            super().__init__(max_steps=2)
            self.choose = dspy.ReAct("scene -> action", [look_up])

        def decide(self, mission, seen, past):
            return {"action": self.choose(scene=seen.scene).action}

    def script(system, conversation, seed):
        looked = "customer since" in conversation
        return helpdesk.calling("submit", action="turn left") if looked else helpdesk.calling("look_up", name="Ada")

    with dspy.context(lm=scripted_lm(script, whole=True)):
        steps = Looking()(env="babyai/goto", seed=1).trajectory.steps
    assert [(step.action, step.parse_failed) for step in steps] == [("turn left", False)] * 2


def test_the_evidence_of_react_has_each_step_the_tools_results_and_the_label():
    text, rollout = evidence(PROGRAMS["react"][0]())
    assert [len(call.inputs["history"].messages) for call in rollout.trace] == [0, 1]
    first, second = text.split("E1.S2")
    assert "Expected desk: billing" in first and 'look_up({"name": "Ada"})' in first and "since 2019" not in first
    assert f"look_up returned: {look_up('Ada')}" in second and 'submit({"desk": "support"})' in second


def test_a_long_input_crowds_out_neither_the_label_nor_the_feedback():
    example = tickets(1, lambda text: text + " and so on" * 5000)[0]
    text, _ = evidence(Pipeline(), lambda *_: {"score": 0, "feedback": "Wrong desk."}, example, chars=1000)
    assert len(text) <= 1100
    assert all(part in text for part in ("Expected desk: billing", "Feedback: Wrong desk.", "out gist: refund"))


def test_the_evidence_has_every_attempt_and_the_reply_that_did_not_parse():
    replies = iter([tags(desk="support"), "No idea.", "None at all.", tags(desk="billing")])
    with dspy.context(lm=scripted_lm(lambda *_: next(replies))):
        text, rollout = evidence(dspy.BestOfN(dspy.Predict("ticket -> desk"), 3, billing, 1))
    assert [call.outputs for call in rollout.trace] == [{"desk": "billing"}]
    assert "[set aside]\n  out desk: support" in text and "could not be parsed]\n  reply: No" in text


def test_images_are_named_in_the_evidence_and_shown_on_request():
    example = tickets(1, lambda _: dspy.Image(PICTURE + "AAAA" * 5000))[0]
    text, _ = evidence(taking(dspy.Image), example=example)
    assert "Input ticket: [image " in text and len(text) < 300
    question = illustrated({"episodes": text})
    prompt = dspy.XMLAdapter().format(dspy.Signature("episodes -> advice"), [], question)
    assert [part.type for part in prompt.messages[-1].parts] == ["text", "image", "text"]


class Judge(dspy.Module):
    def forward(self, example, prediction, trace=None):
        return dspy.Prediction(score=0.5, feedback="Half.")


async def awaited(gold, prediction):
    return 0.5


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (lambda gold, prediction: True, (1, "")),
        (lambda gold, prediction, trace: 0.5 if trace is None else 0, (0.5, "")),
        (lambda gold, prediction, trace, name, calls: {"score": 0.5, "feedback": "Half."}, (0.5, "Half.")),
        (Judge(), (0.5, "Half.")),
        (awaited, (0.5, "")),
    ],
)
def test_metrics_as_people_write_them(metric, expected):
    text, rollout = evidence(dspy.Predict("ticket -> desk"), metric)
    assert (rollout.score, rollout.feedback) == expected and "Feedback on" not in text


def blaming(gold, prediction, trace=None, pred_name=None, pred_trace=None):
    said = pred_name and f"{pred_name} wrote {[*pred_trace[-1][2].values()][-1]}."
    return dspy.Prediction(score=right(gold, prediction), feedback=said)


def test_feedback_for_one_predictor_reaches_the_evidence_and_gepa():
    text, _ = evidence(Pipeline(), blaming)
    assert "Feedback on read: read wrote refund." in text and "route.predict wrote support." in text
    asked = []
    with dspy.context(lm=scripted_lm(lambda *request: asked.append(request[1]) or helpdesk.reply(*request))):
        Rival("gepa", blaming, max_episodes=12).compile(Pipeline(), trainset=tickets(8))
    reflection = next(question for question in asked if "Episode" in question)
    assert "read wrote" in reflection and "predict wrote" not in reflection


@pytest.mark.parametrize(
    ("name", "kind", "wrap"),
    [
        ("gepa", Ticket, PROGRAMS["pydantic"][1]),
        ("copro", dspy.History, PROGRAMS["history"][1]),
        ("bootstrap", dspy.Image, lambda text: dspy.Image(f"{PICTURE}AAA{text[-1]}")),
    ],
)
def test_a_rival_plays_typed_inputs(name, kind, wrap):
    rival = Rival(name, right, max_episodes=16)
    result = rival.compile(taking(kind), trainset=tickets(10, wrap))
    assert rival.played >= 6 and rival.result.improved and rival.result.diff
    assert result.demos if name == "bootstrap" else RULE in result.signature.instructions


def test_demonstrations_of_react_are_saved_and_played():
    make = PROGRAMS["react"][0]
    Rival("bootstrap", right, max_episodes=2).compile(make(), trainset=tickets(4)).save("result.json")
    (loaded := make()).load("result.json")
    assert loaded.react.demos and evaluate(loaded, tickets(2), right).scores == [0, 1]


def test_a_rival_scores_examples_with_the_same_inputs_by_their_own_labels():
    data = [each.copy(ticket="crash") for each in tickets(8)]
    rival = Rival("copro", right, max_episodes=16)
    rival.compile(taking(str), trainset=data[:4], valset=data[1:4])
    assert {round(candidate.statistics["score"], 2) for candidate in rival.lineage} == {0.67}


def test_simba_goes_on_after_advice_that_cannot_be_parsed():
    asked = []

    def script(system, question, seed):
        return asked.append(question) or "Hm." if "module_advice" in system else tags(desk=helpdesk.DESKS[seed % 2])

    with dspy.context(lm=scripted_lm(script)):
        (rival := Rival("simba", right, max_episodes=40, seed=1)).compile(taking(str), trainset=tickets(12))
    assert asked and rival.played > 16


def test_only_the_best_answers_become_demonstrations():
    def graded(gold, prediction):
        return 1.0 if right(gold, prediction) else 0.1

    result = Rival("bootstrap", graded, max_episodes=12).compile(taking(str), trainset=tickets(16))
    assert [demo.ticket[:5] for demo in result.demos] == ["crash"] * 4


def test_fewshot_shows_labelled_examples_to_the_predictors_that_they_fit():
    rival = Rival("fewshot", right)
    result = rival.compile(taking(str), trainset=[each.copy(source="mail") for each in tickets(20)])
    assert len(result.demos) == 16 and set(result.demos[0].keys()) == {"ticket", "desk"}
    assert rival.result.improved and "not confirmed" in rival.result.reason and rival.played == 0
    assert not any(each.demos for each in rival.compile(Pipeline(), trainset=tickets()).predictors())
    assert not rival.result.improved and "no example holds" in rival.result.reason
