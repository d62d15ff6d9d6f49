from typing import Self, disjoint_base

from kalmite._engine.robust import Gate, StudentT
from kalmite._model import Model
from kalmite._series.result import Result
from kalmite._types import Array, Numbers

@disjoint_base
class OnlineFilter:
    def copy(self) -> Self: ...
    @property
    def model(self) -> object: ...
    @property
    def x(self) -> Array: ...
    @x.setter
    def x(self, value: Numbers) -> None: ...
    @property
    def P(self) -> Array: ...
    @P.setter
    def P(self, value: Numbers) -> None: ...
    @property
    def K(self) -> Array | None: ...
    @property
    def y(self) -> Array | None: ...
    @property
    def S(self) -> Array | None: ...
    @property
    def nis(self) -> float | None: ...
    @property
    def log_likelihood(self) -> float | None: ...
    @property
    def rejected(self) -> bool | None: ...
    @property
    def rejections(self) -> int: ...
    @property
    def gate(self) -> float | Gate | None: ...
    @property
    def noise(self) -> StudentT | None: ...

class KalmanFilter(OnlineFilter):
    def __init__(
        self,
        model: Model,
        x0: Numbers = None,
        P0: Numbers = None,
        gate: float | Gate | None = None,
        noise: StudentT | None = None,
    ) -> None: ...
    def predict(
        self,
        u: Numbers = None,
        *,
        dt: float | None = None,
        F: Numbers = None,
        Q: Numbers = None,
        B: Numbers = None,
    ) -> None: ...
    def update(self, z: Numbers, *, H: Numbers = None, R: Numbers = None) -> None: ...
    def step(
        self,
        z: Numbers,
        u: Numbers = None,
        *,
        dt: float | None = None,
        F: Numbers = None,
        Q: Numbers = None,
        B: Numbers = None,
        H: Numbers = None,
        R: Numbers = None,
    ) -> Array: ...
    def forecast(
        self,
        steps: int,
        *,
        u: Numbers = None,
        t: Numbers = None,
        H: Numbers = None,
        R: Numbers = None,
    ) -> Result: ...
    def __setstate__(self, state: object) -> None: ...
    @property
    def model(self) -> Model: ...
