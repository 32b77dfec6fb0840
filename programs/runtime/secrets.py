"""Tells which settings hold secrets, and keeps them out of whatever is shown or stored."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

HIDDEN = "[key]"
SHORTEST = 8  # characters; a shorter value, such as the placeholder EMPTY, may well be a word of the text
SECRET_NAME = re.compile(
    r"(?<!cache.)keys?$|(?<!os_)(?<!pad_)(?<!unk_)token$|key.?id|headers?$|extra_query|secret|passw(or)?d|credential"
    r"|cookie|bearer|auth(orization)?$",
    re.IGNORECASE,
)
# A password may hold any character but a space, so it reaches to the last @.
PASSWORD = re.compile(
    r"(?:(?<=://)[^\s:/@]*:|(?<![^\s'\"(=,])[\w.%+-]+:(?!//))(\S+)(?=@[\w\[])|(?<=://)([^\s:/@]+)(?=@)"
)
QUERY = re.compile(r"[?&;][\w.-]*(?:key|token|secret|password|pwd|sig|signature|auth)=([^\s&;'\"]+)", re.IGNORECASE)


def secrets_in(value: Any, name: str = "", secret: bool = False) -> Iterator[tuple[str, str]]:
    """Each secret in some settings, at any depth, after the dotted name of its setting."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from secrets_in(each, f"{name}.{key}".lstrip("."), secret or bool(SECRET_NAME.search(str(key))))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from secrets_in(each, name, secret)
    elif secret and value is not None and not isinstance(value, bool):
        yield name, str(value)
    elif isinstance(value, str):
        yield from ((name, found[found.lastindex or 0]) for found in _in_addresses(value))


def redacted(text: str, *settings: Any) -> str:
    """Without the secrets of these settings, of the environment, and of any address in the text."""
    known = [secret for _, secret in secrets_in([dict(os.environ), *settings])]
    forms = {form for secret in known for form in (secret, unquote(secret), secret.strip().rpartition(" ")[2])}
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= SHORTEST:
            text = text.replace(form, HIDDEN)
    for pattern in (PASSWORD, QUERY):
        text = pattern.sub(lambda found: found[0].removesuffix(found[found.lastindex or 0]) + HIDDEN, text)
    return text


def _in_addresses(text: str) -> list[re.Match[str]]:
    return [*PASSWORD.finditer(text), *QUERY.finditer(text)]
