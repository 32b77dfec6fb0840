# ruff: noqa: RUF001
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapoa.metrics import shaped_reward
from rapoa.metrics.answers import formulas, is_right

OPTIONS = ["A fever", "Vitamin B", "12", "none of these"]
# For a gold answer and its kind: final answers that are right, and ones that are wrong, parted by " | ".
FORMS = {
    ("1234", None): (
        r"1,234 | $1,234.00. | 1 234 | 1{,}234 | \boxed{1234} | 1234 eggs, not 3 | １２３４ | 1.234e3 | 1.234 × 10³"
        " | one thousand two hundred and thirty-four | 答案是1234",
        "-1234 | 12345 | 123.4 | 1234 or 99 | 1235 | 1.234",
    ),
    ("18", None): (
        r"9 * 2 = 18 | Eighteen. | 18 (9 * 2 = 18) | 18% | $\boxed{18}$ | \$18 | x = 18 | 18 m² | 18km | 18°C | ≈ 18"
        " | After 3 days he has 18 | He has 18 after 3 days. | 18 eggs in 3 days | The 3 boys picked 18 apples"
        r" | 3 days later he has 18 | 18, because 3 are left | 18 (9 eggs at $2) | 36/2 | **18** | \(18\) | 18th"
        r" | \boxed{18 \text{ dollars}} | She makes $18 selling 9 eggs | 18.0 | <18> | USD18 | 18 log cabins"
        " | 18 minutes, or 0.3 hours | 18! That is all",
        "18 * 2 | 9 * 2 | 18-20 | 18 to 20 | not 18 | more than 18 | > 18 | 18 million | 18k | 18x | x + 18"
        " | After 18 days he has 3 | x = 17 or x = 18 | 18 (or 20) | 18:30 | 1/18 | 180 | ±18"
        " | 18 hours or 20 hours | I do not know",
    ),
    ("-0.75", None): (r"−0.75 | -3/4 | $-\frac{3}{4}$ | -.75 | negative 0.75 | -75%", "0.75 | -0.76 | 3 - 0.75"),
    ("2.5", None): (
        r"2 1/2 | 2½ | 25e-1 | 2\frac{1}{2} | \boxed{\dfrac{5}{2}} | 2.50 | 2,5 | two and a half | 5/2 or 2.5",
        "2 | 25",
    ),
    ("0.0001", None): (r"1e-4 | 0.00010 | 1 \times 10^{-4} | 1/10000", "0.0004 | 0 | 0.00011"),
    ("1/3", None): (r"0.333 | 0.3333 | \frac{2}{6}", "0.3 | 3"),
    ("50%", None): ("50 | 50 percent | 0.5 | one half", "5% | 0.5%"),
    ("2,500,000", None): ("2.5 million | 25,00,000 | 2500k", "2.5 | 2500001"),
    ("12157665459056928801", None): ("12,157,665,459,056,928,801", "12157665459056928768"),
    ("1000", None): ("a thousand", "a hundred"),
    ("90°", None): (r"90 | 90 degrees | 90^\circ", "9"),
    ("1990s", None): ("the 1990s", "1990"),
    ("70", "integer"): ("070", "70.0005"),
    ("no", None): ("No. | no | No, they are not.", "I do not know | yes | no, or yes | not sure"),
    ("The Beatles", None): ('beatles | The answer is the Beatles. | "The Beatles"', "The Beatles or Queen | Beat"),
    ("Zoë's U.S. café", None): ("zoes US cafe | Zoe\u0308’s US Café", "Zoe"),
    ("C++", None): ("c++", "C | C#"),
    ("Vitamin A", None): ("vitamin a", "Vitamin | Vitamin B"),
    ("B-52", None): ("b-52 | B52", "B-17"),
    ("2024-03-01", None): ("2024-03-01.", "2024-01-03 | 2020"),
    ("काम", None): ("काम।", "कम | कीम"),
    ("かき", None): ("かき。", "かぎ | がき"),
    ("мой", None): ("Мой", "мои"),
    ("má", None): ("MÁ", "mà"),
    ("Ann Lee, Bob Roe", "drop"): (
        "Bob Roe and Ann Lee | ann lee; bob roe.",
        "Ann Lee | Ann Roe, Bob Lee | Ann Lee, Bob Roe, Cy | Ann Lee or Bob Roe",
    ),
    ("5 March 1990", "drop"): ("March 5, 1990", "March 1990"),
    ("the 45-yard pass", "drop"): ("45.0 yard pass", "4.5 yard pass"),
    ("The St. Louis Rams", "hotpotqa"): ("st louis rams", "Rams"),
    ("sea gull, 3.5", "gaia"): ("Seagull; 3.50", "3.5, sea gull | sea gull, 35 | sea gull"),
    ("The Sea-Gull", "gaia"): ("the seagull", "seagull"),
}
FORMULAS = {
    ("2", None): (r"\sqrt{4} | √4", r"2√3 | 2\sqrt{3} | 2π | 2^3 | 2² | 2 sqrt(3)"),
    ("2√3", None): (r"\sqrt{12} | 2*sqrt(3) | $\boxed{2\sqrt{3}}$ | 3.4641 | The side is 2√3.", "2 | 3√2 | 3.4 | 23"),
    ("x+1", None): ("1 + x | $x + 1$ | y = x+1", "x−1 | x | x+1 or x-1 | x 1"),
    ("x^2 - 1", None): ("(x-1)(x+1) | x² − 1 | x**2 - 1", "x^2 + 1 | 2x - 1"),
    (r"\frac{\pi}{2}", None): (r"π/2 | pi/2 | \boxed{\frac{1}{2}\pi}", "π | 1/2"),
    ("(1, 2)", None): (r"(1,2) | \left(1, 2\right)", "(2, 1) | (1, -2)"),
    ("[0, 1)", None): ("[0,1)", "[0, 1]"),
    ("-2, 3", None): ("3, -2 | 3 and -2 | x = -2 or x = 3", "3 | 2, 3"),
    ("x ≥ 3", None): (r"x \geq 3 | 3 <= x", "x > 3 | x ≤ 3"),
    ("1024", None): ("2^10 | 2^{10}", "2^11"),
}


def misjudged(table):
    return [
        (gold, form)
        for (gold, kind), sides in table.items()
        for right, forms in zip((True, False), sides, strict=True)
        for form in forms.split(" | ")
        if is_right(f"First 7, then 8.\nFinal Answer: {form}", gold, kind) != right
    ]


def test_ordinary_forms_count_and_near_misses_do_not():
    assert misjudged(FORMS) == []


@pytest.mark.slow
def test_formulas_are_compared_by_their_meaning_from_any_thread():
    with ThreadPoolExecutor(3) as pool:
        assert [
            each for wrong in pool.map(misjudged, [dict([row]) for row in FORMULAS.items()]) for each in wrong
        ] == []


@pytest.mark.slow
def test_a_reply_is_never_run_and_cannot_hang_the_scorer(monkeypatch):
    assert formulas.compare("__import__('pathlib').Path('ran').touch()", "x+1") == (False, [])
    assert not Path("ran").exists()
    with monkeypatch.context() as patch:
        patch.setattr(formulas, "SECONDS", 0.5)
        assert not is_right("Final Answer: 9^{9^{9^{9}}}", "5")
    assert is_right("Final Answer: 2 + z", "z+2")


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("After 3 days he has 18", True),
        ("He has 18 after 3 days.", True),
        ("so 12 in all, 18", True),
        ("The answer is 18.\nThat took 2 steps.", True),
        ("It is 3 * 6.\n#### 18", True),
        ("**Final Answer**:\n\\[\n\\boxed{18}\n\\]", True),
        ("### Final Answer\nThe total is:\n18", True),
        ("First \\boxed{3}, then \\boxed{18}.\nDone in 2 steps.", True),
        ("Final Answer: 3\nNo, wait.\nFinal answer is 18", True),
        ("Final Answer: \\boxed{18} or \\boxed{20}", False),
        ("18\nFinal Answer:", False),
        ("**Final Answer:**\n- 18", True),
        ("It is 18.\n\nAsk if you need more!", True),
        ("", False),
    ],
)
def test_the_answer_is_found_in_the_reply(reply, right):
    assert is_right(reply, "18") == right


def test_the_question_said_again_is_no_answer():
    assert not is_right("Final Answer: 3^4", "81", question="What is 3^4?")
    assert not is_right("Final Answer: 162/2", "81", question="What is 162 divided by 2?")


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        *(
            (text, 1)
            for text in ("B", "Final Answer: (b)", "B. Vitamin B", "vitamin b", "The answer is B.", "Option B")
        ),
        *((text, 1) for text in ("**B**", r"\boxed{\text{B}}", "B is correct.", "B)\n\nIt is a vitamin.", "Answer: B")),
        ("The correct answer is (B).\nThe others are not vitamins.", 1),
        ("A fever", 0),
        ("12", 2),
        *((text, None) for text in ("A or B", "B. A fever", "A, B", "E", "Because", "")),
    ],
)
def test_an_option_is_chosen_by_its_letter_or_its_text(reply, chosen):
    assert [at for at, option in enumerate(OPTIONS) if is_right(reply, option, None, OPTIONS)] == [chosen] * (
        chosen is not None
    )


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.integers(-(10**10), 10**10).map(lambda cents: cents / 100),
    st.sampled_from(["{:.2f}", "{:,.2f}", "${:,.2f}", "**{:.2f}**", "{:.2f} apples."]),
    st.sampled_from(["Step 1 gives 7.\nFinal Answer: {}\nThat took 2 steps.", "From 3, we get {}"]),
)
def test_any_number_is_right_however_it_is_written_and_its_neighbours_are_wrong(value, form, sentence):
    reply = sentence.format(form.format(value))
    assert is_right(reply, f"{value:.2f}")
    assert not any(is_right(reply, f"{other:.2f}") for other in (value + 0.01, -value or 1, value * 10 or 1))


def test_the_reward_caps_tool_bonuses_and_charges_unused_tools():
    def reward(score, used, offered, atoms=()):
        return shaped_reward(
            score, dspy.Prediction(calls=2, tokens=3584, tools_used=used, tools_offered=offered), atoms
        )

    assert reward(1, 0, 0) == pytest.approx(5 - 0.04 - 0.03)
    assert reward(0, 0, 2) == pytest.approx(-0.07 - 1.6) and reward(1, 1, 2) == pytest.approx(4.93 + 0.3 + 0.15)
    assert reward(0, 99, 1) == reward(0, 3, 1) < reward(1, 0, 4)
    assert reward(0, 0, 0, [["a", "b", "a"]]) == pytest.approx(-0.07 + 0.04 - 0.01)
