from typing import final

from kalmite._robust.opening import Opening

@final
class Refit(Opening):
    def __new__(cls, n: int, index: int, dof: float) -> Refit: ...
