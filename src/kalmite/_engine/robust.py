"""The settings of a gate, and of heavy-tailed noise."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from kalmite import _storage
from kalmite._base.containers import count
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


def as_probability(value: Any, name: str = "gate") -> float:
    """A gate's probability, checked."""
    if isinstance(value, Gate):
        return value.probability
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a probability such as 0.999, got {value}")
    probability = number(value, name)
    if not 0 < probability < 1:
        raise ValueError(
            f"{name} must be a probability between 0 and 1, such as 0.999, got {probability}"
        )
    return probability


@dataclass(frozen=True)
class StudentT:
    """Measurement noise with heavy tails, for the ``noise`` argument of a filter.

    Each component of a measurement has its own Student-t error, of scale ``sqrt(R)``. An update
    finds the mean and covariance of the exact posterior, so a far outlier moves the estimate
    hardly at all. R must be diagonal.

    Parameters
    ----------
    dof : float
        Degrees of freedom: 1 is Cauchy, 4 suits occasional outliers, and many are Gaussian.
    log_scale : int, optional
        The index of a state that holds the logarithm of the scale, which the filter then learns:
        the scale is ``sqrt(R) * exp(x[log_scale])``. P0 must give that state a finite variance.

    Examples
    --------
    >>> import kalmite as km
    >>> kf = km.KalmanFilter(km.Model.random_walk(q=0.01, r=1.0), noise=km.StudentT(4))
    >>> for z in [10.2, 9.9, 10.1, 5000.0, 9.8]:
    ...     x = kf.step(z)
    >>> x.round(1)
    array([10.])
    """

    dof: float
    log_scale: int | None = None

    def __post_init__(self) -> None:
        dof = number(self.dof, "dof")
        if dof <= 0:
            raise ValueError(f"dof must be positive, got {dof}")
        object.__setattr__(self, "dof", dof)
        if isinstance(self.log_scale, bool):
            raise TypeError(f"log_scale must be the index of a state, got {self.log_scale}")
        if self.log_scale is not None:
            object.__setattr__(self, "log_scale", count(self.log_scale, "log_scale", 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return _storage.pack(self)

    def __setstate__(self, state: object) -> None:
        _storage.unpack(self, state)
        self.__post_init__()


def log_scale_of(noise: Any, n: int) -> int:
    """The index of the log-scale among n states, or -1, for a checked `noise`."""
    if not isinstance(noise, StudentT):
        raise TypeError(f"noise must be a kalmite.StudentT or None, got {noise!r}")
    if noise.log_scale is not None and not 0 <= noise.log_scale < n:
        raise ValueError(
            f"log_scale must be the index of a state, 0 to {n - 1}, got {noise.log_scale}"
        )
    return -1 if noise.log_scale is None else noise.log_scale
