from typing import final

from kalmite._series.job import Job, Start
from kalmite._types import Array

@final
class Forward:
    def __init__(self, job: Job, arrays: dict[str, Array]) -> None: ...
    def finish(self) -> float: ...
    def state(self) -> Start: ...
