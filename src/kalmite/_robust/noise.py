"""Heavy-tailed reading noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kalmite import _storage
from kalmite._base.counts import count
from kalmite._base.inputs import number


@dataclass(frozen=True)
class StudentT:
    """Reading noise with heavy tails, for the ``noise`` argument of a filter.

    Each component of a reading has its own Student-t error, of scale ``sqrt(R)``. An update finds
    the mean and covariance of the exact posterior, so a far outlier moves the estimate hardly at
    all. R must be diagonal.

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
