"""The copies of a function's globals, closure and objects with which it is traced.

In them `math` and NumPy take symbols, and arrays can hold them. Nothing of the user's is changed,
so other threads can go on using it. Copies are made only of what the function reaches.
"""

import builtins
import sys
from abc import ABCMeta
from collections import deque
from contextlib import suppress
from copy import copy as shallow_copy
from functools import cache, cached_property, partial
from types import (
    CellType,
    FunctionType,
    LazyImportType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from kalmite._trace.arrays import Traced, call, library_of, traced
from kalmite._trace.elementary import extreme
from kalmite._trace.graph import Symbol

_NUMERICAL = frozenset(["math", "numpy", "scipy"])
_NOT_THE_USERS = _NUMERICAL | sys.stdlib_module_names | {"kalmite", "pandas"}
_LARGEST_COPY = 10_000  # in entries. Larger containers are tables, which are only read
_CACHED = type(cache(len))
# A copy must not close the original's files when it goes, nor enter the original's registers.
_NOT_COPIED = frozenset(
    ["__del__", "__init_subclass__", "__dict__", "__weakref__", "__slots__", "_abc_impl"]
)


class _FloatType(type):
    def __call__(cls, value: Any = 0.0) -> Any:
        if isinstance(value, Traced):
            value = value.item()
        return 1.0 * value if isinstance(value, Symbol) else cls.kind(value)  # type: ignore[attr-defined]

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
    """One run's copies. Each object has one, so what the function writes it can read back.

    Unless they are `for_symbols`, they only keep the function's writes from the user's objects.
    """

    def __init__(self, for_symbols: bool = True) -> None:
        self.for_symbols, self.fixed = for_symbols, _FIXED if for_symbols else {}
        self.copies: dict[int, tuple[Any, Any]] = {}  # the original is kept, and so is its `id`
        self.inherited: set[int] = set()  # attributes that copied objects share with the originals
        self.builtins = {name: self.fixed.get(id(it), it) for name, it in vars(builtins).items()}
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
        if id(value) in self.fixed:
            return self.fixed[id(value)]
        if isinstance(value, np.ndarray):
            if value.size > _LARGEST_COPY:
                return value
            return traced(value.copy("K")) if self.for_symbols else value.copy("K")
        if kind in (list, tuple, set, frozenset) and len(value) <= _LARGEST_COPY:
            return kind(map(self.of, value))
        if isinstance(value, dict | frozendict) and len(value) <= _LARGEST_COPY:
            items = {self.of(key): self.of(item) for key, item in value.items()}
            if isinstance(value, frozendict):
                return frozendict(items)
            mapping = shallow_copy(value)
            mapping.clear()
            mapping.update(items)
            return mapping
        if kind is deque:
            return deque(map(self.of, value), value.maxlen)
        if kind is _CACHED:
            return self.of(value.__wrapped__)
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
        if isinstance(value, ModuleType) or (self.for_symbols and _is_numerical(value)):
            return _Library(value, self)
        return self.copy_object(value) if _is_users(kind) else value

    def copy_function(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        if id(real) not in self.copies:
            self.keep(real, Globals(real, self))
        cells = function.__closure__ or ()
        new = [cell for cell in cells if id(cell) not in self.copies]
        for cell in new:
            self.keep(cell, CellType())
        closure = tuple(map(self.of, cells))
        copy = self.keep(function, FunctionType(code, self.of(real), None, None, closure))
        for cell in new:
            with suppress(ValueError):  # it is empty
                self.of(cell).cell_contents = self.of(cell.cell_contents)
        vars(copy).update(self.of(vars(function)))
        copy.__defaults__ = self.of(function.__defaults__)
        copy.__kwdefaults__ = self.of(function.__kwdefaults__)
        return copy

    def copy_class(self, kind: type) -> type:
        """Its instances copy each attribute of their originals when it is first read."""

        def attribute(instance: Any, name: str) -> Any:
            value = object.__getattribute__(instance, name)
            return self.of(value) if id(value) in self.inherited else value

        bases = tuple(map(self.of, kind.__bases__))
        generic = {key: it for key, it in vars(kind).items() if key == "__orig_bases__"}
        copy = self.keep(
            kind, type(kind.__name__, bases, generic | {"__getattribute__": attribute})
        )
        for name, value in vars(kind).items():
            if name not in _NOT_COPIED and type(value) is not MemberDescriptorType:
                is_data = name.startswith("__") and not callable(value)
                setattr(copy, name, value if is_data else self.of(value))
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


def _is_numerical(value: Any) -> bool:
    """Whether it is a function of `math`, NumPy or SciPy."""
    if isinstance(value, np.ufunc) or value is np.r_ or value is np.c_:
        return True
    return callable(value) and hasattr(value, "__name__") and library_of(value) in _NUMERICAL


def _is_users(value: Any) -> bool:
    """Whether a function or a class is plain Python from outside NumPy and the standard library."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__")).partition(".")[0] not in _NOT_THE_USERS
    in_python = type(value) in (type, ABCMeta) and "__static_attributes__" in vars(value)
    is_record = type(value) is type and value.__bases__ == (tuple,)
    return (in_python or is_record) and library_of(value) not in _NOT_THE_USERS
