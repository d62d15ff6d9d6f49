from typing import final

from kalmite._nonlinear.model import NonlinearModel

@final
class Halves:
    def __new__(cls, model: NonlinearModel, reach: float = 0.0, excess: float = 0.0) -> Halves: ...
