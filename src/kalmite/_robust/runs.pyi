from typing import final

@final
class Runs:
    def __new__(cls, n: int, m: int) -> Runs: ...
