from typing import final

from kalmite._engine.sensor import Sensor
from kalmite._robust.gating import Gate
from kalmite._robust.update import RobustUpdate

@final
class GatedUpdate(RobustUpdate):
    def __new__(cls, gate: float | Gate, sensor: Sensor) -> GatedUpdate: ...

def limit(gate: float | Gate, components: int) -> float: ...
