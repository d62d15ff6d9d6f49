"""Compiles one function of a model: trace it, differentiate it, lay it out, and check it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from math import isfinite
from typing import Any

import numpy as np

from kalmite._base.inputs import MAX_SIZE
from kalmite._trace.check import compare, far_points, nearby_points, require_repeatable, value_at
from kalmite._trace.derivatives import hidden_slope, slopes_of
from kalmite._trace.graph import COMPARISONS, Symbol, Untraceable, Value, ordered
from kalmite._trace.schedule import tape_for
from kalmite._trace.stand_ins import StandIns
from kalmite._trace.tape import CompiledFunction
from kalmite._trace.tracer import Tracer
from kalmite._types import Array

type Shapes = dict[str, tuple[int, ...]]

# How often `while` loops are unrolled: enough to wrap an angle, or else for Newton's method.
_ROUNDS = 3, 24
_MOST_PATHS = 512


def compile_function(
    function: Callable[..., Any], name: str, x0: Array, P0: Array, shapes: Shapes, size: int
) -> CompiledFunction:
    """Compile a function of x with `size` outputs, or any number for 0.

    `shapes` may name inputs that it does not take.
    """
    if isinstance(function, CompiledFunction):
        for key, shape, _ in function.inputs:
            if shapes.get(key, shape) != shape:
                raise ValueError(f"{name} is compiled already, for a {key} of shape {shape}")
        return function
    defaults, inputs = _inputs_of(function, shapes)
    # A whole number may be a part of the program, as `order=2` is, or a value, as `dt=1` is.
    whole = {key for key, it in defaults.items() if it is not None and it.dtype.kind != "f"}
    whole -= shapes.keys()
    others = {key: shape for key, shape in inputs.items() if key not in whole}
    try:
        with np.errstate(all="ignore"):
            compiled, paths = _checked(function, name, (x0, P0), others, defaults, _MOST_PATHS)
            if whole:
                with suppress(Untraceable):
                    paths = min(16 * paths, _MOST_PATHS)
                    compiled = _checked(function, name, (x0, P0), inputs, defaults, paths)[0]
    except Untraceable as error:
        raise ValueError(f"{name} cannot be compiled: {error}") from error.__cause__
    if size not in (0, compiled.m):
        raise ValueError(f"{name}(x) must have shape ({size},), got ({compiled.m},)")
    return compiled


def _inputs_of(function: Callable[..., Any], shapes: Shapes) -> tuple[dict[str, Any], Shapes]:
    """The defaults and the shapes of a function's inputs. One that is not numbers is None."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # a compiled function that does not say
        parameters = []
    defaults: dict[str, Any] = {}
    inputs: Shapes = {}
    for parameter in parameters:
        key, default = parameter.name, parameter.default
        if parameter.kind == parameter.VAR_KEYWORD:
            inputs = shapes | inputs
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            if _is_numbers(default):
                defaults[key] = np.array(default)
                inputs[key] = shapes.get(key, defaults[key].shape)
            elif key in shapes or default is parameter.empty:
                inputs[key] = shapes.get(key, ())
            else:
                defaults[key] = None
    return defaults, inputs


def _is_numbers(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_numbers, value)) and len({np.shape(item) for item in value}) == 1
    plain = isinstance(value, int | float | np.generic | np.ndarray)
    return plain and np.asarray(value).dtype.kind in "biuf"


def _checked(
    function: Callable[..., Any],
    name: str,
    start: tuple[Array, Array],
    shapes: Shapes,
    defaults: dict[str, Any],
    most_paths: int,
) -> tuple[CompiledFunction, int]:
    """Compile with these inputs, and check the outcome. Also returns the count of paths."""
    frozen = [key for key in defaults if key not in shapes]
    defaults = {
        key: it for key, it in defaults.items() if it is not None and shapes.get(key) == it.shape
    }
    inputs = [
        (key, shape, np.array(defaults[key], float) if key in defaults else None)
        for key, shape in shapes.items()
    ]
    nearby = nearby_points(*start, shapes, defaults)
    for rounds in _ROUNDS:
        tracer = Tracer(function, len(start[0]), shapes, rounds, most_paths)
        outputs, failure, path = tracer.explore()
        if outputs is None:
            raise Untraceable(f"it {tracer.failures[0]}")
        if not 1 <= len(outputs) <= MAX_SIZE:
            raise Untraceable(f"it must return from 1 to {MAX_SIZE} numbers, got {len(outputs)}")
        compiled = _compiled(tracer, name, inputs, frozen, outputs, failure)
        failed = [point for point in nearby if value_at(compiled, point) is None]
        if not (failed := [point for point in failed if value_at(function, point) is not None]):
            break
    else:
        try:
            compiled(failed[0].x, **failed[0].inputs)
        except ValueError as error:
            raise Untraceable(str(error)) from None
    tests = [v for v in ordered([path, *(outputs or ())]) if v.operation in COMPARISONS]
    limits = np.array([a for v in tests for a in v.operands if type(a) is float and isfinite(a)])
    if any(v.operands[0] is v.operands[1] for v in ordered([path]) if v.operation == "equal"):
        limits = np.append(limits, [np.nan] * (1 + len(limits)))  # it branches on `isnan`
    path_of = _compiled(tracer, name, inputs, [], [path], 0.0)
    points = [*nearby, *far_points(nearby, defaults, limits, path_of, tracer.paths), *nearby[:2]]
    # A function that remembers its calls shows it on copies, before it can change the user's own.
    for callee in StandIns(for_symbols=False).of(function), function:
        require_repeatable(callee, nearby[0])
        for point in points:
            compare(callee, compiled, point)
    return compiled, tracer.paths


def _compiled(
    tracer: Tracer,
    name: str,
    inputs: list[Any],
    frozen: list[str],
    outputs: list[Value],
    failure: Value,
) -> CompiledFunction:
    x, deviations = list(tracer.x), list(tracer.symbols(tracer.x.shape))
    symbols = [*x, *deviations, *(it for array in tracer.inputs.values() for it in array.flat)]
    slopes = slopes_of(outputs, x)
    entries = {
        i * len(x) + k: slope
        for i, output in enumerate(outputs)
        for k, slope in slopes(output).items()
        if isinstance(slope, Symbol) or slope
    }
    hidden = hidden_slope(outputs, x, deviations, slopes)
    return CompiledFunction(
        name,
        len(x),
        inputs,
        tape_for(symbols, [failure, *outputs]),
        tape_for(symbols, [failure, *outputs, hidden, *entries.values()]),
        np.array([*entries], np.int32),
        tracer.failures,
        frozen,
    )
