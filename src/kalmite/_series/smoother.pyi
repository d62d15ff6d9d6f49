from typing import final

from kalmite._series.job import Job
from kalmite._types import Array

@final
class Smoother:
    def __init__(self, job: Job, arrays: dict[str, Array]) -> None: ...
    def finish(self) -> float: ...
