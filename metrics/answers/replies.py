"""Finds the answer in a reply."""

import re
import unicodedata

LONGEST = 2000  # characters at the end of a reply, or after its marker, that are read
MARKER = re.compile(r"(?i)final\s{1,9}answer(?:[*_\s]{0,9}(?:is\b)?[*_\s]{0,9}[:=\uff1a]|\s+is\b|[*_]*[ \t]*\n)")
WEAK_MARKER = re.compile(
    r"(?im)\b(?:answer|(?:correct|right|best) (?:option|choice)) is\b:?|^[ #]*(?:the )?(?:correct )?answer ?:"
    r"|^#### (?=-?\d+\S*$)"
)
LEAD = re.compile(
    r"(?i)^(?:(?:so|thus|therefore),? )?(?:the (?:correct |right |best )?(?:answer|option|choice) is|answer|it is):?\s+"
)
SUPERSCRIPT = re.compile(r"[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
DASHES = {0x2212: "-", 0x2013: "-", 0x2010: "-", 0x2044: "/", 0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}


def final_answer(reply: str) -> tuple[str, bool]:
    """The answer, and whether it was marked as such.

    It is the line after the last `Final Answer:`, a boxed result, what follows `the answer is`, or the last line.
    """
    *before, after = MARKER.split(reply)
    after = plain(after[:LONGEST] if before else after[-LONGEST:])
    boxed = _boxed(after)
    if not (before or boxed):
        *before, after = WEAK_MARKER.split(after)
    after = re.sub(r"\n[ \t]*[-+\u2022] +", "\n", after)  # a list's bullet is no minus sign
    lines = [line for each in after.splitlines() if (line := _bare(each)) and not (before and line.endswith(":"))]
    if before and lines and r"\boxed" not in lines[0]:
        return lines[0], True
    if boxed:
        return (", ".join(dict.fromkeys(_boxed(lines[0]))) if before and lines else "") or boxed[-1], True
    return (lines[-1] if lines else ""), False


def plain(text: str) -> str:
    """Without the typography, Markdown and LaTeX that change nothing."""
    text = re.sub(r"(?<=\d)([\u00bc-\u00be\u2150-\u215e])", r" \1", text)
    text = unicodedata.normalize("NFKC", SUPERSCRIPT.sub(r"^{\g<0>}", text)).translate(DASHES)
    text = re.sub(r"\\(?:text|mathbf|textbf|mathrm|mbox)\{([^{}]*)\}", r"\1", text.replace("{,}", ","))
    text = re.sub(r"(?<=[\w)])( ?)\*\*\1(?=[\d(])(?![^*]*\*\*)", "^", text) if text.count("**") % 2 else text
    text = re.sub(r"\^\{?\\circ\}?", "\u00b0", text)
    return re.sub(r"\\([$%])|\\[,!()\[\]]|\\(?:left|right|displaystyle)\b|\*\*|</?answer>", r"\1", text)


def _bare(line: str) -> str:
    line = re.sub(r"^> (?=\D)", "", line.strip(" \t*_`")).lstrip("# ")
    return line.strip("$ ") if re.fullmatch(r"\$+[^$]*\$*", line) else line


def _boxed(text: str) -> list[str]:
    found = []
    for opening in re.finditer(r"\\boxed\s*\{", text):
        depth = 1
        for brace in re.finditer(r"[{}]", rest := text[opening.end() :]):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                found.append(rest[: brace.start()].strip())
                break
    return found
