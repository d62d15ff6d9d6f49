from typing import final

@final
class Refit:
    def __new__(cls, n: int, index: int, dof: float) -> Refit: ...
