from typing import final

from kalmite._core.sensor import Sensor
from kalmite._robust.guard import Guard

@final
class Gate(Guard):
    def __new__(cls, gate: float, sensor: Sensor) -> Gate: ...

def limit(gate: float, components: int) -> float: ...
