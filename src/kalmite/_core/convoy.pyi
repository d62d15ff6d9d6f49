from typing import final

from kalmite._job import Job
from kalmite._types import Array

def lanes_of(n: int, m: int) -> tuple[int, float]: ...

@final
class Convoy:
    def __init__(self, job: Job, z: Array, u: Array | None, arrays: dict[str, Array]) -> None: ...
    def filter(self, first: int, last: int, begin: int, end: int, out: Array) -> int: ...
