"""Arguments that must be whole numbers."""

import operator
from typing import Any

_MOST_STEPS = 100_000_000


def count(value: Any, name: str, least: int) -> int:
    """Return `value` as a whole number no less than `least`."""
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, got {value!r}") from None
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, got {whole}")
    return whole


def step_count(steps: Any) -> int:
    """Return how many rows to simulate or forecast."""
    if count(steps, "steps", 0) > _MOST_STEPS:
        raise ValueError(f"steps is {steps}, but the limit is {_MOST_STEPS:,}")
    return int(steps)
