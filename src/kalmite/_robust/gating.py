"""The settings of a gate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from kalmite import _storage
from kalmite._base.inputs import number


@dataclass(frozen=True)
class Gate:
    """A gate against outliers, for the ``gate`` argument. ``gate=0.999`` is ``Gate(0.999)``.

    Parameters
    ----------
    probability : float
        The share of good measurements that pass.
    patience : int, optional
        How many measurements in a row it rejects from one sensor before it gives way. By default
        it waits as long as a filter with no gate would take to follow them. With ``math.inf`` it
        only ever rejects.

    Examples
    --------
    >>> import kalmite as km
    >>> model = km.Model.random_walk(q=0.01, r=1.0)
    >>> km.filter(model, [0, 0, 50, 50, 50], gate=km.Gate(0.999, patience=1)).x[:, 0].round()
    array([ 0.,  0.,  0., 50., 50.])
    """

    probability: float
    patience: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "probability", as_probability(self.probability, "probability"))
        given = self.patience
        if given is None:
            return
        expected = "patience must be a whole number of rejections from 1 up, math.inf or None"
        if isinstance(given, bool):
            raise TypeError(f"{expected}, got {given}")
        if isinstance(given, Real) and given == math.inf:
            object.__setattr__(self, "patience", math.inf)
            return
        patience = number(given, "patience")
        if patience < 1 or not patience.is_integer():
            raise ValueError(f"{expected}, got {given}")
        object.__setattr__(self, "patience", int(patience))

    def __reduce__(self) -> tuple[Any, ...]:
        return _storage.pack(self)

    def __setstate__(self, state: object) -> None:
        _storage.unpack(self, state)
        self.__post_init__()


def as_probability(value: Any, name: str) -> float:
    """A gate's probability, checked."""
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a probability such as 0.999, got {value}")
    probability = number(value, name)
    if not 0 < probability < 1:
        raise ValueError(
            f"{name} must be a probability between 0 and 1, such as 0.999, got {probability}"
        )
    return probability
