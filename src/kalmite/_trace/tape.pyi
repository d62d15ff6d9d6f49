from collections.abc import Sequence
from inspect import Signature
from typing import Any, Self, final

from kalmite._types import Array, Numbers

type _Input = tuple[str, tuple[int, ...], Array | None]

OPERATIONS: tuple[str, ...]

@final
class Tape:
    def __new__(
        cls,
        inputs: int,
        constants: Array,
        runs: Sequence[tuple[str, int]],
        operands: Any,
        outputs: Any,
    ) -> Self: ...
    def __len__(self) -> int: ...

@final
class CompiledFunction:
    def __new__(
        cls,
        name: str,
        n: int,
        inputs: Sequence[_Input],
        values: Tape,
        tangent: Tape,
        places: Any,
        failures: Sequence[str],
        frozen: Sequence[str],
    ) -> Self: ...
    def __call__(self, x: Numbers, /, **inputs: Numbers) -> Array: ...
    @property
    def name(self) -> str: ...
    @property
    def n(self) -> int: ...
    @property
    def m(self) -> int: ...
    @property
    def inputs(self) -> tuple[_Input, ...]: ...
    @property
    def __signature__(self) -> Signature: ...
