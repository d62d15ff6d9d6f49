from typing import final

from kalmite._engine.sensor import Sensor
from kalmite._robust.gating import Gate
from kalmite._robust.guard import Guard

@final
class GateGuard(Guard):
    def __new__(cls, gate: float | Gate, sensor: Sensor) -> GateGuard: ...

def limit(gate: float | Gate, components: int) -> float: ...
