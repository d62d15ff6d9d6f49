"""The copies of a function's globals, closure and objects with which it is traced.

In them `math` and NumPy take symbols, and arrays can hold them. Nothing of the user's is changed,
so other threads can go on using it. Copies are made only of what the function reaches.
"""

import builtins
import sys
from abc import ABCMeta
from functools import cached_property, partial
from types import (
    CellType,
    FunctionType,
    LazyImportType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    new_class,
)
from typing import Any

import numpy as np

from kalmite._trace.arrays import Traced, call, traced
from kalmite._trace.elementary import extreme
from kalmite._trace.graph import Symbol

_NUMERICAL = frozenset(["math", "numpy", "scipy"])
_NOT_THE_USERS = _NUMERICAL | sys.stdlib_module_names | {"kalmite", "pandas"}
_LARGEST_COPY = 10_000  # in entries. Larger containers are tables, which are only read


class _FloatType(type):
    def __call__(cls, value: Any = 0.0) -> Any:
        if isinstance(value, Traced):
            value = value.item()
        return value if isinstance(value, Symbol) else cls.kind(value)  # type: ignore[attr-defined]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Symbol | float)


# By `id`, since much of what a function reaches cannot be hashed.
_FIXED = {
    id(kind): _FloatType("float", (float,), {"kind": kind, "dtype": np.dtype(float)})
    for kind in (float, np.float64)
} | {id(builtin): partial(extreme, builtin) for builtin in (min, max)}


class Globals(dict[str, Any]):
    """A module's globals, as its functions see them while they are traced."""

    def __init__(self, real: dict[str, Any], stand_ins: StandIns) -> None:
        super().__init__({key: real.get(key) for key in ("__name__", "__package__", "__spec__")})
        self["__builtins__"], self.real, self.stand_ins = stand_ins.builtins, real, stand_ins

    def __missing__(self, name: str) -> Any:
        value = self.real[name]
        return self.stand_ins.of(value.resolve() if type(value) is LazyImportType else value)


class _Library:
    """Stands for a module, or for a function or an object of a numerical library."""

    def __init__(self, real: Any, stand_ins: StandIns) -> None:
        self.__real, self.__stand_ins = real, stand_ins

    def __getattr__(self, name: str) -> Any:
        return self.__stand_ins.of(getattr(self.__real, name))

    def __call__(self, /, *given: Any, **keywords: Any) -> Any:
        return call(self.__real, *given, **keywords)

    def __getitem__(self, index: Any) -> Any:
        return traced(self.__real[index])


class StandIns:
    """One run's copies. Each object has one, so what the function writes it can read back."""

    def __init__(self) -> None:
        self.copies: dict[int, tuple[Any, Any]] = {}  # the original is kept, and so is its `id`
        self.inherited: set[int] = set()  # attributes that copied objects share with the originals
        self.builtins = {name: _FIXED.get(id(it), it) for name, it in vars(builtins).items()}
        self.builtins["__import__"] = lambda *given: self.of(__import__(*given))

    def of(self, value: Any) -> Any:
        """What the traced function gets in the place of a value."""
        if id(value) not in self.copies:
            self.copies[id(value)] = value, value  # which ends any cycle
            self.keep(value, self.copy(value))
        return self.copies[id(value)][1]

    def keep[T](self, value: Any, copy: T) -> T:
        self.copies[id(value)], self.copies[id(copy)] = (value, copy), (copy, copy)
        return copy

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in _FIXED:
            return _FIXED[id(value)]
        if isinstance(value, np.ndarray):
            return traced(value) if value.size <= _LARGEST_COPY else value
        if kind in (list, tuple) and len(value) <= _LARGEST_COPY:
            return kind(map(self.of, value))
        if kind is dict and len(value) <= _LARGEST_COPY:
            return {key: self.of(item) for key, item in value.items()}
        if kind is SimpleNamespace:
            return SimpleNamespace(**self.of(vars(value)))
        if kind is partial:
            return partial(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if kind is MethodType and _is_users(value.__func__):
            return MethodType(self.of(value.__func__), self.of(value.__self__))
        if kind in (staticmethod, classmethod):
            return kind(self.of(value.__func__))
        if kind is property:
            return property(self.of(value.fget), self.of(value.fset))
        if kind is cached_property:
            return property(self.of(value.func))
        if isinstance(value, type):
            return self.copy_class(value) if _is_users(value) else value
        if kind is FunctionType and _is_users(value):
            return self.copy_function(value)
        if isinstance(value, ModuleType | np.ufunc) or value is np.r_ or value is np.c_:
            return _Library(value, self)
        if callable(value) and hasattr(value, "__name__") and _library_of(value) in _NUMERICAL:
            return _Library(value, self)
        return self.copy_object(value) if _is_users(kind) else value

    def copy_function(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        if id(real) not in self.copies:
            self.keep(real, Globals(real, self))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        new = [cell for cell in cells.values() if id(cell) not in self.copies]
        for cell in new:
            self.keep(cell, CellType())
        closure = tuple(map(self.of, cells.values()))
        copy = self.keep(function, FunctionType(code, self.of(real), None, None, closure))
        for name, cell in cells.items():
            if any(cell is it for it in new) and cell != CellType():
                # `super()` looks past the original class, and so finds the copy of its base.
                contents = cell.cell_contents
                self.of(cell).cell_contents = contents if name == "__class__" else self.of(contents)
        copy.__defaults__ = self.of(function.__defaults__)
        copy.__kwdefaults__ = self.of(function.__kwdefaults__)
        return copy

    def copy_class(self, kind: type) -> type:
        """A subclass with copies of the methods."""

        def attribute(instance: Any, name: str) -> Any:
            value = kind.__getattribute__(instance, name)  # type: ignore[call-arg]
            return self.of(value) if id(value) in self.inherited else value

        bases = [self.of(base) for base in kind.__bases__ if _is_users(base)]
        copy = self.keep(kind, new_class(kind.__name__, (kind, *bases)))
        for name, value in vars(kind).items():
            if (callable(value) or not name.startswith("__")) and self.of(value) is not value:
                setattr(copy, name, self.of(value))
        copy.__getattribute__ = attribute  # type: ignore[assignment,method-assign]
        return copy

    def copy_object(self, value: Any) -> Any:
        kind = self.of(type(value))
        if isinstance(value, tuple):
            return tuple.__new__(kind, map(self.of, value))
        state: Any
        try:
            copy, state = object.__new__(kind), object.__getstate__(value)
        except TypeError:  # it is built on a compiled type
            return value
        for attributes in state if isinstance(state, tuple) else [state]:
            for name, item in (attributes or {}).items():
                object.__setattr__(copy, name, item)
                self.inherited.add(id(item))
        return copy


def _library_of(value: Any) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def _is_users(value: Any) -> bool:
    """Whether a function or a class is plain Python from outside NumPy and the standard library."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__")).partition(".")[0] not in _NOT_THE_USERS
    can_be_subclassed = type(value) in (type, ABCMeta) and value.__flags__ & 1 << 10
    return bool(can_be_subclassed) and _library_of(value) not in _NOT_THE_USERS
