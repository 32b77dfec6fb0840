import random

import dspy
import pytest
from rapoa.metrics import shaped_reward
from rapoa.metrics.answers import is_right

OPTIONS = ["A fever", "Vitamin B", "12", "none of these"]
CASES = {
    ("1234", None): (
        [
            "Final Answer: 1,234",
            "**Final Answer:** $1,234.00.",
            "so 12 in all, 1234",
            "\\boxed{1234}",
            "final answer is 1234 eggs, not 3",
        ],
        [
            "Final Answer: -1234",
            "Final Answer: 12345",
            "Final Answer: 123.4",
            "Final Answer: 1234 or 99",
            "",
            "1234\nFinal Answer:",
        ],
    ),
    ("-0.75", None): (
        ["Final Answer:\n\u22120.75", "Final Answer: -3/4", "Final Answer: $-\\frac{3}{4}$", "-.75"],
        ["0.75", "-0.76", "3 - 0.75"],
    ),
    ("18", None): (
        [
            "Final Answer: 9 * 2 = 18",
            "Eighteen.",
            "Final Answer: 18 (9 * 2 = 18)",
            "Final Answer: 18%",
            "Final Answer: $\\boxed{18}$",
        ],
        [
            "Final Answer: 18 * 2",
            "Final Answer: 18-20",
            "Final Answer: not 18",
            "Final Answer: more than 18",
            "Final Answer: 18 million",
        ],
    ),
    ("2.5", None): (["Final Answer: 2 1/2", "2½", "25e-1"], ["2", "25"]),
    ("70", "integer"): (["Final Answer: 070"], ["Final Answer: 70.0005"]),
    ("no", None): (
        ["No.", "Final Answer: no", "No, they are not."],
        ["I do not know", "yes", "no, or yes", "not sure"],
    ),
    ("The Beatles", None): (
        ["beatles", "The answer is the Beatles.", 'Final Answer: "The Beatles"'],
        ["The Beatles or Queen", "Beat"],
    ),
    ("Zoë's U.S. café", None): (["zoes US cafe"], ["Zoe"]),
    ("C++", None): (["c++"], ["C", "C#"]),
    ("Ann, Bob", "drop"): (["Bob and Ann"], ["Ann", "Ann, Bob, Cy"]),
    ("sea gull, 3.5", "gaia"): (["Final Answer: Seagull; 3.50"], ["3.5, sea gull", "sea gull, 35", "sea gull"]),
}


@pytest.mark.parametrize(("gold", "kind"), CASES)
def test_ordinary_forms_count_and_near_misses_do_not(gold, kind):
    right, wrong = CASES[gold, kind]
    assert [reply for reply in right if not is_right(reply, gold, kind)] == []
    assert [reply for reply in wrong if is_right(reply, gold, kind)] == []


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        *(
            (text, 1)
            for text in ("B", "Final Answer: (b)", "B. Vitamin B", "vitamin b", "The answer is B.", "Option B")
        ),
        ("A fever", 0),
        ("12", 2),
        *((text, None) for text in ("A or B", "B. A fever", "A, B", "E", "Because", "")),
    ],
)
def test_an_option_is_chosen_by_its_letter_or_its_text(reply, chosen):
    assert [at for at, option in enumerate(OPTIONS) if is_right(reply, option, None, OPTIONS)] == [chosen] * (
        chosen is not None
    )


def test_any_number_is_right_however_it_is_written_and_its_neighbours_are_wrong():
    rng = random.Random(0)
    for _ in range(500):
        value = round(rng.uniform(-1, 1) * 10 ** rng.randint(1, 8), rng.choice([0, 2])) + 0
        text = rng.choice(["{:.2f}", "{:,.2f}", "${:,.2f}", "**{:.2f}**", "{:.2f} apples."]).format(value)
        reply = rng.choice(["Step 1 gives 7.\nFinal Answer: {}\nThat took 2 steps.", "From 3, we get {}"]).format(text)
        assert is_right(reply, f"{value:.2f}"), reply
        assert not any(is_right(reply, f"{other:.2f}") for other in (value + 0.01, -value or 1, value * 10 or 1)), reply


def test_the_reward_caps_tool_bonuses_and_charges_unused_tools():
    def reward(score, used, offered, atoms=()):
        return shaped_reward(
            score, dspy.Prediction(calls=2, tokens=3584, tools_used=used, tools_offered=offered), atoms
        )

    assert reward(1, 0, 0) == pytest.approx(5 - 0.04 - 0.03)
    assert reward(0, 0, 2) == pytest.approx(-0.07 - 1.6) and reward(1, 1, 2) == pytest.approx(4.93 + 0.3 + 0.15)
    assert reward(0, 99, 1) == reward(0, 3, 1) < reward(1, 0, 4)
    assert reward(0, 0, 0, [["a", "b", "a"]]) == pytest.approx(-0.07 + 0.04 - 0.01)
