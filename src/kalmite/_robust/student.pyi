from typing import final

from kalmite._engine.engine import Engine
from kalmite._engine.sensor import Sensor
from kalmite._robust.noise import StudentT
from kalmite._robust.update import RobustUpdate

@final
class Student(RobustUpdate):
    def __new__(cls, noise: StudentT, engine: Engine, sensor: Sensor) -> Student: ...
