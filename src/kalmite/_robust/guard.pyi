from typing_extensions import disjoint_base

from kalmite._robust.noise import StudentT

@disjoint_base
class Guard:
    @property
    def gate(self) -> float | None: ...
    @property
    def noise(self) -> StudentT | None: ...
