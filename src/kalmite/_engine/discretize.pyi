from typing import final

from kalmite._timing import Timing

@final
class Discretizer:
    def __init__(self, timing: Timing) -> None: ...
