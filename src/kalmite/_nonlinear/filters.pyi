from collections.abc import Callable
from typing import Any, disjoint_base

from kalmite._engine.core import Source
from kalmite._engine.robust import Gate
from kalmite._nonlinear.model import Angles, NonlinearModel
from kalmite._nonlinear.series import Run
from kalmite._online.linear import OnlineFilter
from kalmite._series.result import Result
from kalmite._types import Array, Numbers

@disjoint_base
class NonlinearFilter(OnlineFilter):
    def predict(self, *, Q: Numbers = None, **arguments: Any) -> None: ...
    def update(
        self,
        z: Numbers,
        *,
        h: Callable[..., Numbers] | Numbers = None,
        H: Callable[..., Numbers] | Numbers = None,
        R: Numbers = None,
        reading_angles: Angles = None,
        **arguments: Any,
    ) -> None: ...
    def step(
        self,
        z: Numbers,
        *,
        Q: Numbers = None,
        h: Callable[..., Numbers] | Numbers = None,
        H: Callable[..., Numbers] | Numbers = None,
        R: Numbers = None,
        reading_angles: Angles = None,
        **arguments: Any,
    ) -> Array: ...
    def forecast(
        self, steps: int, *, u: Numbers = None, Q: Numbers = None, **arguments: Any
    ) -> Result: ...
    @property
    def model(self) -> NonlinearModel: ...

class ExtendedKalmanFilter(NonlinearFilter):
    def __init__(
        self,
        model: NonlinearModel,
        x0: Numbers = None,
        P0: Numbers = None,
        gate: float | Gate | None = None,
        noise: None = None,
    ) -> None: ...
    def __setstate__(self, state: object) -> None: ...

@disjoint_base
class UnscentedKalmanFilter(NonlinearFilter):
    def __init__(
        self,
        model: NonlinearModel,
        x0: Numbers = None,
        P0: Numbers = None,
        gate: float | Gate | None = None,
        noise: None = None,
        *,
        alpha: float = 1.0,
        beta: float = 2.0,
        kappa: float = 0.0,
    ) -> None: ...
    def __setstate__(self, state: object) -> None: ...
    @property
    def alpha(self) -> float: ...
    @property
    def beta(self) -> float: ...
    @property
    def kappa(self) -> float: ...

def source_for(run: Run, arrays: dict[str, Array]) -> Source: ...
def measurement_size(run: Run) -> int: ...
def implied_measurements(run: Run, x: Array, P: Array) -> dict[str, Array]: ...
