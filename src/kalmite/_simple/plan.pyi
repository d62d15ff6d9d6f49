from typing import final

from kalmite._model import Model
from kalmite._types import Numbers

@final
class Plan:
    def __new__(cls, model: Model, K: Numbers) -> Plan: ...
