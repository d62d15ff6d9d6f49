from typing import final

from kalmite._engine.core import Source
from kalmite._series.job import Job, Start
from kalmite._types import Array

@final
class Forward:
    def __new__(
        cls, job: Job, arrays: dict[str, Array], source: Source | None = None
    ) -> Forward: ...
    def finish(self) -> float: ...
    def state(self) -> Start: ...

@final
class Backward:
    def __new__(cls, job: Job, arrays: dict[str, Array]) -> Backward: ...
    def finish(self) -> float: ...

@final
class SeriesBatch:
    def __new__(
        cls,
        job: Job,
        z: Array,
        u: Array | None,
        starts: Array | None,
        arrays: dict[str, Array],
        smooth: bool,
    ) -> SeriesBatch: ...
    def run(self, first: int, last: int, begin: int, end: int, out: Array) -> int: ...

def lanes_of(n: int, m: int) -> tuple[int, float]: ...
def lane_row_size(n: int, m: int) -> int: ...
def reweigh(
    dof: float,
    z: Array,
    scales: Array,
    mean: Array,
    Hx_variance: Array,
    pseudo: Array,
    R: Array,
    steps: Array,
) -> float: ...
