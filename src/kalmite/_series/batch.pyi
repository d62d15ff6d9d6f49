from typing import final

from kalmite._series.job import Job
from kalmite._types import Array

def lanes_of(n: int, m: int) -> tuple[int, float]: ...
def tape_size(n: int, m: int) -> int: ...

@final
class SeriesBatch:
    def __init__(
        self, job: Job, z: Array, u: Array | None, arrays: dict[str, Array], smooth: bool = False
    ) -> None: ...
    def run(self, first: int, last: int, begin: int, end: int, out: Array) -> int: ...
