from typing_extensions import Self

from kalmite._simple.form import Form
from kalmite._types import Array, Numbers

class Tracker(Form):
    def run(self, z: Numbers, u: Numbers = 0.0) -> Array: ...
    @property
    def v(self) -> float: ...
    @v.setter
    def v(self, value: float) -> None: ...
    @property
    def alpha(self) -> float: ...
    @property
    def beta(self) -> float: ...
    @property
    def dt(self) -> float: ...

class AlphaBetaFilter(Tracker):
    def __init__(
        self,
        alpha: float,
        beta: float,
        dt: float = 1.0,
        x0: float | None = None,
        v0: float = 0.0,
        *,
        h: float = 1.0,
        b: Numbers = None,
    ) -> None: ...
    @classmethod
    def from_noise(
        cls,
        q: float,
        r: float,
        dt: float = 1.0,
        discrete: bool = False,
        x0: float | None = None,
        v0: float = 0.0,
    ) -> Self: ...
    def step(self, z: Numbers, u: float = 0.0) -> float: ...

class AlphaBetaGammaFilter(Tracker):
    def __init__(
        self,
        alpha: float,
        beta: float,
        gamma: float,
        dt: float = 1.0,
        x0: float | None = None,
        v0: float = 0.0,
        a0: float = 0.0,
        *,
        h: float = 1.0,
        b: Numbers = None,
    ) -> None: ...
    @classmethod
    def from_noise(
        cls,
        q: float,
        r: float,
        dt: float = 1.0,
        discrete: bool = False,
        x0: float | None = None,
        v0: float = 0.0,
        a0: float = 0.0,
    ) -> Self: ...
    def step(self, z: Numbers, u: float = 0.0) -> float: ...
    @property
    def a(self) -> float: ...
    @a.setter
    def a(self, value: float) -> None: ...
    @property
    def gamma(self) -> float: ...
