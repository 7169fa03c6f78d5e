"""Checks of arguments, each with an error that names the argument and what it should be."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

Duration = float | str | timedelta
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value.encode(errors="replace").decode().replace("\0", "?")


def whole(name: str, value: Any, least: int = 0, bits: int = 31) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {type(value).__name__}") from None
    if not least <= number < 2**bits:
        raise ValueError(f"{name} must be at least {least} and under 2**{bits}, not {number}")
    return number


def choice(name: str, value: object, choices: Sequence[str]) -> int:
    """The value's position among the choices."""
    if text(name, value) not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices.index(value)


def words(name: str, value: str | Iterable[str]) -> list[str]:
    """From "a,b" or ["a", "b"]."""
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a str or a list of them, not {type(value).__name__}")
    items = value.split(",") if isinstance(value, str) else [text(f"each of {name}", item) for item in value]
    return [text(name, item).strip() for item in items if item.strip()]


def flags(name: str, value: str | Iterable[str], choices: Sequence[str]) -> int:
    """A bit for each word, by its position among the choices."""
    return sum({1 << choice(f"each of {name}", word, choices) for word in words(name, value)})


def nanoseconds(name: str, value: Duration) -> int:
    """From seconds, a timedelta, or text such as "100ms"."""
    if isinstance(value, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(ns|us|µs|ms|s)\s*", value)
        if not match:
            raise ValueError(f'{name} must be a time such as "100ms" or "2s", not {value!r}')
        ns = float(match[1]) * _UNITS[match[2]]
    elif isinstance(value, timedelta):
        ns = value.total_seconds() * 1e9
    elif isinstance(value, int | float):
        ns = value * 10**9
    else:
        raise TypeError(f'{name} must be seconds or text such as "100ms", not {type(value).__name__}')
    if not 0 <= ns < 2**63 or math.isnan(ns):
        raise ValueError(f"{name} must be a time of 0 or more, and under 292 years, not {value!r}")
    return round(ns)
