from typing import final

from kalmite._nonlinear.model import NonlinearModel

@final
class Linearizer:
    def __new__(
        cls, model: NonlinearModel, reach: float = 0.0, excess: float = 0.0
    ) -> Linearizer: ...
