"""Holds a compiled function to the function itself, on each of its paths that can be found."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kalmite._trace.graph import Untraceable
from kalmite._types import Array

_NEARBY, _CANDIDATES, _FOR_ANY_PATH, _FOR_EACH_PATH = 6, 300, 40, 3


class Point(NamedTuple):
    x: Array
    inputs: dict[str, Any]


def nearby_points(
    x0: Array, P0: Array, shapes: dict[str, tuple[int, ...]], defaults: dict[str, Any]
) -> list[Point]:
    """Points such as the filter will meet. They leave out the inputs that have defaults."""
    rng, points = np.random.default_rng(0), []
    spread = np.minimum(np.sqrt(P0.diagonal()), 1.0 + np.abs(x0))
    for _ in range(_NEARBY):
        drawn = {key: rng.uniform(0.1, 1, shape) for key, shape in shapes.items()}
        inputs = {key: _as_passed(it) for key, it in drawn.items() if key not in defaults}
        points.append(Point(x0 + spread * rng.uniform(-1, 1, len(x0)), inputs))
    return points


def far_points(
    nearby: list[Point],
    defaults: dict[str, Any],
    limits: Array,
    path_of: Callable[..., Any],
    paths: int,
) -> Iterator[Point]:
    """Points of every size and sign, with a few for each path. `limits` are what `if` tests for."""
    rng, seen = np.random.default_rng(0), Counter[float]()
    sizes = 10.0 ** rng.uniform(-4, 5, 100)
    beside = np.outer(rng.choice([*limits, 1.0], 25), [1, 0.9, 1.1, 2]).ravel()
    numbers = np.concatenate([sizes, -sizes, beside, beside, -beside, rng.integers(-1, 3, 200)])

    def changed(value: Any, share: float) -> Any:
        shape = np.shape(value)
        drawn = numbers[rng.integers(len(numbers), size=shape)]
        return _as_passed(np.where(rng.random(shape) < share, drawn, value))

    x, inputs = nearby[0]
    for key in (key for key, it in (inputs | defaults).items() if not np.ndim(it)):
        yield from (Point(x, inputs | {key: flag}) for flag in (False, True))
    for k in range(_CANDIDATES):
        (x, inputs), share = nearby[k % len(nearby)], (0.25, 0.5, 1.0, 1.0)[k % 4]
        inputs = inputs | defaults if k % 3 else inputs
        point = Point(changed(x, share), {key: changed(it, share) for key, it in inputs.items()})
        if np.isnan(point.x).any():
            continue
        path = path_of(point.x, **point.inputs)[0]
        seen[path] += 1
        if k < _FOR_ANY_PATH or seen[path] <= _FOR_EACH_PATH:
            yield point
        if k >= _FOR_ANY_PATH and len(seen) == paths and min(seen.values()) >= _FOR_EACH_PATH:
            return


def compare(function: Callable[..., Any], compiled: Callable[..., Any], point: Point) -> None:
    """Raise `Untraceable` if the two differ by more than rounding, where the function is finite."""
    # The tape goes first: where its loops run out, the function's may never end.
    if (got := value_at(compiled, point)) is None or (want := value_at(function, point)) is None:
        return
    if got.shape == want.shape:
        finite = np.isfinite(want)
        errors = np.abs(got - want)[finite]
        allowed = 1e-7 * np.abs(want[finite]) + 1e-13 * np.abs(want[finite]).max(initial=1.0)
        if (errors <= allowed).all():
            return
        allowed += 10.0 * _noise(compiled, point, got)[finite]
        if np.isfinite(errors).all() and not (errors > allowed).any():
            return
    require_repeatable(function, point)
    inputs = "".join(f", {key} = {np.array(it).tolist()}" for key, it in point.inputs.items())
    raise Untraceable(
        f"at x = {point.x.tolist()}{inputs} it gives {want.tolist()}, but its trace gives "
        f"{got.tolist()}. A trace cannot follow try and except, `is` or a test of type, "
        f"float32, or what is remembered from an earlier call{_definition(function)}"
    )


def require_repeatable(function: Callable[..., Any], point: Point) -> None:
    first, second = value_at(function, point), value_at(function, point)
    if not (first is None or second is None or np.array_equal(first, second, equal_nan=True)):
        raise Untraceable(
            f"it gives two answers for one x. Pass random numbers, the time and whatever else "
            f"changes as inputs{_definition(function)}"
        )


def value_at(function: Callable[..., Any], point: Point) -> Array | None:
    """None if the point is outside the function's domain."""
    try:
        copies = {key: it.copy() if np.ndim(it) else it for key, it in point.inputs.items()}
        return np.array(function(point.x.copy(), **copies), float).ravel()
    except Exception:
        return None


def _noise(compiled: Callable[..., Any], point: Point, value: Array) -> Array:
    """How far the outputs move with the last digits of the point, as they do at a jump."""
    rng, noise = np.random.default_rng(0), np.zeros_like(value)

    def nudged(it: Any) -> Any:
        return it + 1e-12 * np.where(it, np.abs(it), 1.0 + np.abs(point.x).max()) * rng.uniform(
            -1, 1, np.shape(it)
        )

    for _ in range(12):
        other = Point(nudged(point.x), {key: nudged(it) for key, it in point.inputs.items()})
        if (there := value_at(compiled, other)) is not None:
            noise = np.maximum(noise, np.abs(there - value))
    return noise


def _as_passed(array: Array) -> Any:
    return array if array.ndim else array.item()


def _definition(function: Any) -> str:
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None)
    return f'\n  File "{code.co_filename}", line {code.co_firstlineno}' if code else ""
