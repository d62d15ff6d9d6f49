from typing import final

from kalmite._types import Array, Numbers

@final
class Engine:
    def __new__(cls, n: int) -> Engine: ...

def checked_start(n: int, x0: Numbers, P0: Numbers) -> tuple[Array, Array | None]: ...
