"""Compiles one function of a model: trace it, differentiate it, lay it out, and check it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from kalmite._base.inputs import MAX_SIZE
from kalmite._trace.derivatives import hidden_slope, slopes_of
from kalmite._trace.graph import Symbol, Untraceable
from kalmite._trace.schedule import tape_for
from kalmite._trace.tape import CompiledFunction
from kalmite._trace.tracer import Tracer
from kalmite._types import Array

type Shapes = dict[str, tuple[int, ...]]

# How often `while` loops are unrolled: enough to wrap an angle, or else for Newton's method.
_FEW_ROUNDS, _MANY_ROUNDS = 3, 24
_MOST_PATHS = 512
_CHECKS = 6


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
    whole = {key for key, it in defaults.items() if it.dtype.kind != "f" and key not in shapes}
    others = {key: shape for key, shape in inputs.items() if key not in whole}
    try:
        with np.errstate(all="ignore"):
            compiled, paths = _checked(function, name, x0, P0, others, defaults, _MOST_PATHS)
            if whole:
                with suppress(Untraceable):
                    paths = min(16 * paths, _MOST_PATHS)
                    compiled = _checked(function, name, x0, P0, inputs, defaults, paths)[0]
    except Untraceable as error:
        raise ValueError(f"{name} cannot be compiled: {error}") from error.__cause__
    if size not in (0, compiled.m):
        raise ValueError(f"{name}(x) must have shape ({size},), got ({compiled.m},)")
    return compiled


def _inputs_of(function: Callable[..., Any], shapes: Shapes) -> tuple[dict[str, Any], Shapes]:
    """The defaults and the shapes of a function's inputs. Other defaults are constants."""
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
    return defaults, inputs


def _is_numbers(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_numbers, value)) and len({np.shape(item) for item in value}) == 1
    plain = isinstance(value, int | float | np.generic | np.ndarray)
    return plain and np.asarray(value).dtype.kind in "biuf"


def _checked(
    function: Callable[..., Any],
    name: str,
    x0: Array,
    P0: Array,
    inputs: Shapes,
    defaults: dict[str, Any],
    most_paths: int,
) -> tuple[CompiledFunction, int]:
    """Compile, and compare with the function itself around x0. Also returns its count of paths."""
    defaults = {
        key: np.array(it, float) for key, it in defaults.items() if inputs.get(key) == it.shape
    }
    tracer = Tracer(function, len(x0), inputs, _FEW_ROUNDS, most_paths)
    compiled = _compiled(tracer, name, inputs, defaults)
    rng = np.random.default_rng(0)
    spread = np.minimum(np.sqrt(P0.diagonal()), 1.0 + np.abs(x0))
    for _ in range(_CHECKS):
        x = x0 + spread * rng.uniform(-1, 1, len(x0))
        drawn = {key: rng.uniform(0.1, 1, shape) for key, shape in inputs.items()}
        values = {key: it[()] for key, it in (drawn | defaults).items()}
        if (want := _value_of(function, x, values)) is None:
            continue
        if not np.array_equal(want, _value_of(function, x, values), equal_nan=True):  # type: ignore[arg-type]
            raise Untraceable(
                f"it gives two answers for one x. Pass random numbers, the time and whatever else "
                f"changes as inputs{_definition(function)}"
            )
        got = _value_of(compiled, x, values)
        if got is None and tracer.has_loops and tracer.rounds == _FEW_ROUNDS:
            tracer = Tracer(function, len(x0), inputs, _MANY_ROUNDS, most_paths)
            compiled = _compiled(tracer, name, inputs, defaults)
        try:
            got = compiled(x, **values)
        except ValueError as error:
            raise Untraceable(str(error)) from None
        finite = np.isfinite(want)
        size = np.abs(want[finite]).max(initial=0.0) + np.abs(x).max()
        if got.shape != want.shape or not np.allclose(got[finite], want[finite], 1e-6, 1e-9 * size):
            raise Untraceable(
                f"at x = {x.tolist()} it gives {want.tolist()}, but its trace gives "
                f"{got.tolist()}. Keep to float64, and do not catch errors or test types"
                f"{_definition(function)}"
            )
    return compiled, tracer.paths


def _compiled(
    tracer: Tracer, name: str, shapes: Shapes, defaults: dict[str, Array]
) -> CompiledFunction:
    outputs, failure = tracer.explore()
    if outputs is None:
        raise Untraceable(f"it {tracer.failures[0]}")
    if not 1 <= len(outputs) <= MAX_SIZE:
        raise Untraceable(f"it must return from 1 to {MAX_SIZE} numbers, got {len(outputs)}")
    x, deviations = list(tracer.x), list(tracer.symbols(tracer.x.shape))
    inputs = [*x, *deviations, *(it for array in tracer.inputs.values() for it in array.flat)]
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
        [(key, shape, defaults.get(key)) for key, shape in shapes.items()],
        tape_for(inputs, [failure, *outputs]),
        tape_for(inputs, [failure, *outputs, hidden, *entries.values()]),
        np.array([*entries], np.int32),
        tracer.failures,
    )


def _value_of(function: Callable[..., Any], x: Array, inputs: dict[str, Any]) -> Array | None:
    """None if the point is outside the function's domain."""
    try:
        copies = {key: it.copy() for key, it in inputs.items()}
        return np.array(function(x.copy(), **copies), float).ravel()
    except Exception:
        return None


def _definition(function: Any) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return f'\n  File "{code.co_filename}", line {code.co_firstlineno}' if code else ""
