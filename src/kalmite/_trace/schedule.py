"""Lays an expression graph out as a tape."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from kalmite._trace.graph import Symbol, Value, ordered
from kalmite._trace.tape import Tape


def tape_for(inputs: Sequence[Symbol], outputs: Sequence[Value]) -> Tape:
    """A tape whose registers hold the inputs, then the constants, then each result in turn."""
    registers: dict[int | str, int] = {v.number: k for k, v in enumerate(inputs)}
    constants: list[float] = []
    depths: dict[int, int] = {}
    steps = []

    def register(value: Value) -> int:
        if isinstance(value, Symbol):
            return registers[value.number]
        if value.hex() not in registers:
            registers[value.hex()] = len(inputs) + len(constants)
            constants.append(value)
        return registers[value.hex()]

    for v in ordered(outputs):
        if v.operation == "table":
            registers[v.number] = len(inputs) + len(constants)
            constants += map(float, v.operands)
        elif v.operation != "input":
            symbols = [a for a in v.operands if isinstance(a, Symbol)]
            depths[v.number] = 1 + max(depths.get(a.number, 0) for a in symbols)
            steps.append(v)
    for value in [*outputs, *(a for v in steps for a in v.operands)]:
        if not isinstance(value, Symbol):
            register(value)

    # Steps of one depth do not depend on each other, so those of one operation can be one loop.
    steps.sort(key=lambda v: (depths[v.number], v.operation))
    first = len(inputs) + len(constants)
    registers |= {v.number: first + k for k, v in enumerate(steps)}
    operands = []
    for v in steps:
        row, last = [*map(register, v.operands), 0, 0][:3], v.operands[-1]
        if isinstance(last, Symbol) and last.operation == "table":
            row[2] = row[1] + len(last.operands) - 1
        operands.append(row)
    names = ("select" if v.operation == "pivot" else v.operation for v in steps)
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    return Tape(
        len(inputs),
        np.array(constants, float),
        runs,
        np.array(operands, np.int32).reshape(-1, 3),
        np.array([*map(register, outputs)], np.int32),
    )
