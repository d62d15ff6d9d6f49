from typing_extensions import disjoint_base

from kalmite._robust.gating import Gate
from kalmite._robust.noise import StudentT

@disjoint_base
class RobustUpdate:
    @property
    def gate(self) -> float | Gate | None: ...
    @property
    def noise(self) -> StudentT | None: ...
