from typing import final

from kalmite._robust.history import History

@final
class Refit(History):
    def __new__(cls, n: int, index: int, dof: float) -> Refit: ...
