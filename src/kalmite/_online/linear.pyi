from kalmite._model import Model
from kalmite._online.base import OnlineFilter
from kalmite._robust.gating import Gate
from kalmite._robust.noise import StudentT
from kalmite._series.result import Result
from kalmite._types import Array, Numbers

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
