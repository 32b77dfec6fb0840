import dspy
import pytest
from rapoa.optimizers import RAPOA
from rapoa.programs.runtime.instructions import prompts_of

OPENING = "You are one part of a program that is being put to a test."


@pytest.fixture
def toy():
    """Compiles a program that calls no model: `score(added lines, seed)` is its metric."""

    def compile_with(score, edits, examples=400, **settings):
        played, edits = [], iter(edits)

        def added(program):
            return [line for text in prompts_of(program).values() for line in text.splitlines()[1:]]

        class Toy(dspy.Module):
            def __init__(self):
                super().__init__()
                self.first = dspy.Predict(dspy.Signature("a -> b", OPENING))
                self.second = dspy.Predict(dspy.Signature("b -> c", OPENING))

            def forward(self, seed):
                played.append((tuple(added(self)), seed))
                return dspy.Prediction(score=score(added(self), seed))

        def proposer(prompts, evidence, lineage):
            for line in next(edits, ()):
                yield line if isinstance(line, dict) else {"first": f"{prompts['first']}\n{line}"}

        optimizer = RAPOA(lambda _, prediction: prediction.score, proposer=proposer, **settings)
        student, trainset = Toy(), [dspy.Example(seed=seed).with_inputs("seed") for seed in range(examples)]
        result = optimizer.compile(student, trainset=trainset)
        assert not added(student)
        return added(result), played, optimizer.lineage

    return compile_with
