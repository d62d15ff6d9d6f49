from kalmite._types import Array

def reweigh(
    dof: float,
    z: Array,
    scales: Array,
    mean: Array,
    spread: Array,
    pseudo: Array,
    R: Array,
    steps: Array,
) -> float: ...
