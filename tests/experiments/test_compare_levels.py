import dspy
from rapoa.experiments import compare

from tests.fakes.scripted import scripted_lm


def test_a_program_that_fails_is_below_every_answer_of_a_comparison():
    """The start answers a little wrongly, or not at all. With demonstrations it always answers, far more wrongly."""

    def script(system, question, seed):
        if question.count("<item>") > 1:
            return "<price>100</price>"
        return "No idea." if "odd" in question else "<price>11</price>"

    rows = [dspy.Example(item=f"{n} {'odd' * (n % 2)}", price=10).with_inputs("item") for n in range(16)]
    with dspy.context(lm=scripted_lm(script, whole=True), adapter=dspy.XMLAdapter()):
        found = compare(
            dspy.Predict("item -> price: int"),
            lambda gold, pred: -abs(gold.price - pred.price),
            trainset=rows[:12],
            testset=rows[12:],
            optimizers=["fewshot", "rapoa"],
            max_episodes=8,
            run_seeds=[0],
        )
    fewshot, unchanged = (each["mean_return"] for each in found["results"])
    assert (fewshot, unchanged) == (-90, -90.5) and found["start"]["mean_return"] == unchanged
