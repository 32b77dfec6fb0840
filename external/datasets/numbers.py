"""Numbers in a CSV file, where 1.500 is one and a half or fifteen hundred, as the file's other numbers show."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from .rows import Rows

# By the decimal mark. Thousands are grouped by the other mark, a space or an apostrophe; India groups by twos.
FORMS = {
    mark: re.compile(
        rf"(?P<whole>[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}|\d*)"
        rf"(?:[{mark}](?P<part>\d+))?(?<=\d)(?P<exponent>[eE][+-]?\d{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}
SIGNED = re.compile(
    r"(?P<before>[+-]|\()?(?P<currency>[$€£] ?)?(?P<number>[\d.,][\d.,' eE+-]*?)"
    r"(?P<after>[-)])?(?P<unit> ?[%$€£])?"
)
LONGEST = 400


class Numbers:
    """Reads one column's numbers. Its own cells tell the decimal mark, or else the whole file's."""

    def __init__(self, rows: Rows, column: str) -> None:
        self.rows, self.column = rows, column

    def plain(self, cell: str, units: bool = False) -> str | None:
        """As Python writes it, or None if it is no number. With `units`, a currency or a percent sign is kept."""
        readings = _readings(cell, units)
        if len({*readings.values()}) < 2:
            return next(iter(readings.values()), None)
        if self.mark is None:
            raise ValueError(
                f"the mark in {cell.strip()} may stand for decimals or thousands, and no other number tells which; "
                f"write {re.sub('[.,]', '', cell.strip())}, or add a 0 after the decimals"
            )
        return readings[self.mark]

    @functools.cached_property
    def mark(self) -> str | None:
        if not self.rows.separator:
            return "."
        marks = _marks(row[self.column] for row in self.rows)
        if not marks and self.rows.separator == ",":
            return "."
        marks = marks or _marks(cell for row in self.rows for cell in row.values())
        return marks.pop() if len(marks) == 1 else None


def _marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of the cells that can be read in only one way."""
    return {mark for cell in cells if len(readings := _readings(cell, True)) == 1 for mark in readings}


def _readings(cell: str, units: bool) -> dict[str, str]:
    """The number under each decimal mark that makes it one."""
    if len(cell) > LONGEST or any(unicodedata.category(each) == "No" for each in cell):  # 2² is not 22
        return {}
    text = unicodedata.normalize("NFKC", cell).translate({0x2212: "-", 0x2019: "'"}).strip()
    signed = SIGNED.fullmatch(text)
    if not signed or (signed["before"] == "(") != (signed["after"] == ")"):
        return {}
    sign = "-" * (signed["before"] in ("-", "(") or signed["after"] == "-")
    if (unit := signed["unit"] or "").strip() == "%" and not units:
        return {}
    readings = {mark: found for mark, form in FORMS.items() if (found := form.fullmatch(signed["number"]))}
    before, after = (signed["currency"] or "", unit) if units else ("", "")
    return {mark: f"{sign}{before}{_digits(found)}{after}" for mark, found in readings.items()}


def _digits(found: re.Match[str]) -> str:
    whole = re.sub(r"\D", "", found["whole"])
    if not (found["part"] or found["exponent"]):
        return whole  # with any leading zeros
    written = format(Decimal(f"{whole or 0}.{found['part'] or 0}{found['exponent'] or ''}"), "f")
    return written.rstrip("0").rstrip(".") if "." in written else written
