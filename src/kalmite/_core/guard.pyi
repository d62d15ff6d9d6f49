from typing_extensions import disjoint_base

from kalmite._student import StudentT

@disjoint_base
class Guard:
    @property
    def gate(self) -> float | None: ...
    @property
    def noise(self) -> StudentT | None: ...
