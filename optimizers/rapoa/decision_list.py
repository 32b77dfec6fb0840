"""A short list of "if it has these words, do this" rules that reproduces labelled texts."""

from collections import Counter, defaultdict
from collections.abc import Iterable

LONGEST_PHRASE = 4  # words
MOST_RULES = 6

Rule = tuple[str, str]  # a phrase and a label; the empty phrase matches everything


def decision_list(cases: Iterable[tuple[str, str]]) -> list[Rule]:
    """Rules in order of priority, none of which labels a case wrongly. Cases that no rule separates are left out."""
    left = Counter(cases)
    rules: list[Rule] = []
    while left and len(rules) < MOST_RULES:
        totals: Counter[str] = Counter()
        labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (text, label), count in left.items():
            totals[label] += count
            for phrase in phrases(text):
                labels[phrase][label] += count
        if len(totals) == 1:
            return [*rules, ("", next(iter(totals)))]
        # Best is a phrase that settles a whole label, then one that settles many cases, then a short one.
        pure = [
            (count == totals[label], count, -len(phrase.split()), len(phrase), phrase, label)
            for phrase, counts in labels.items()
            if len(counts) == 1
            for label, count in counts.items()
        ]
        if not pure:
            break
        phrase, label = max(pure)[-2:]
        rules.append((phrase, label))
        left = Counter({case: count for case, count in left.items() if phrase not in phrases(case[0])})
    return rules


def phrases(text: str) -> set[str]:
    """Runs of words within one sentence."""
    return {
        " ".join(words[start : start + length])
        for words in map(str.split, text.split("."))
        for start in range(len(words))
        for length in range(1, LONGEST_PHRASE + 1)
    }
