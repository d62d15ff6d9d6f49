from typing import final

from kalmite._engine.engine import Engine
from kalmite._engine.sensor import Sensor
from kalmite._robust.guard import Guard
from kalmite._robust.noise import StudentT

@final
class Student(Guard):
    def __new__(cls, noise: StudentT, engine: Engine, sensor: Sensor) -> Student: ...
