"""Arithmetic on exact fractions. Only roots, logarithms and the like use floating point."""

import ast
import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

Value = Fraction | float
LONGEST, DIGITS = 1000, 4000  # the most characters in an expression, and digits in a value
DECIMALS = 4  # or as many significant digits, for a small result
SURE = 1e14  # below which floating point has a number's whole part right
SIGNS = str.maketrans({"^": "**", "\u00d7": "*", "\u00b7": "*", "\u00f7": "/", "\u2212": "-"})


def evaluate(expression: str) -> str:
    """Raises Python's own errors for what is no arithmetic, or has no value."""
    if len(expression) > LONGEST:
        raise ValueError(f"it has more than {LONGEST} characters")
    value = _value(ast.parse(expression.strip().translate(SIGNS), mode="eval").body)
    if isinstance(value, float) and abs(value) >= SURE:
        return f"{value:.12e}"
    exact = Fraction(value)
    if abs(exact) < 0.1:
        small = Context(prec=DECIMALS).divide(exact.numerator, exact.denominator).normalize()
        return format(small, "f" if small.adjusted() > -20 else "e")
    return format(exact, f".{DECIMALS}f").rstrip("0").rstrip(".")


def _value(node: ast.expr) -> Value:
    match node:
        case ast.Constant(value=number) if type(number) in (int, float):
            value = Fraction(Decimal(repr(number)))  # 0.1 is a tenth
        case ast.Name(id="pi" | "e" as name):
            value = getattr(math, name)
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in OPERATORS:
            value = OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in OPERATORS:
            value = OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            value = FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ValueError("it takes only numbers without commas, + - * / // % ** and simple functions")
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError("the result is too large")
        return value
    _check_digits(_digits(value := Fraction(value)))
    return value


def _digits(value: Fraction) -> float:
    return math.log10(max(abs(value.numerator), value.denominator))


def _check_digits(digits: float) -> None:
    if digits >= DIGITS:
        raise OverflowError(f"a value has more than {DIGITS} digits")


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if (digits := _digits(base) * abs(exponent)) < DIGITS:
            return base**exponent
        if base.denominator == 1:  # others, such as a daily rate of interest, are well served by floating point
            _check_digits(digits)
    if not (value := math.pow(base, exponent)) and base:
        raise OverflowError("the result is too small")
    return value


def _root(value: Value) -> Value:
    root = Fraction(math.isqrt(int(value)))
    return root if isinstance(value, Fraction) and root**2 == value else math.sqrt(value)


def _whole(value: Value) -> int:
    if value != int(value):
        raise ValueError(f"{float(value):g} is not a whole number")
    return int(value)


def _exactly(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what depends on a number's last digits, which a large rounded one has lost."""

    def guarded(*values: Value) -> Any:
        if any(isinstance(each, float) and abs(each) >= SURE for each in values):
            raise OverflowError("that number is too large to be known exactly")
        return function(*values)

    return guarded


def _round(value: Value, places: Value = 0.0) -> Fraction:
    """A half goes away from zero, as at school."""
    unit = Fraction(_power(Fraction(10), Fraction(-_whole(places))))
    return math.floor(abs(Fraction(value)) / unit + Fraction(1, 2)) * unit * (1 if value >= 0 else -1)


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _exactly(operator.floordiv),
    ast.Mod: _exactly(operator.mod),
    ast.Pow: _power,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in ("log", "log10", "sin", "cos", "tan")},
    **{each.__name__: each for each in (abs, min, max)},
    **{each.__name__: _exactly(each) for each in (math.floor, math.ceil)},
    "sqrt": _root,
    "exp": lambda value: _power(math.e, value),
    "round": _exactly(_round),
    "gcd": _exactly(lambda *values: math.gcd(*map(_whole, values))),
}
