"""Rows are taken by position and as equal steps. These checks refuse labels that say otherwise."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from kalmite._base.containers import computed
from kalmite._labels.axis import Axis
from kalmite._labels.gaps import uneven_step
from kalmite._labels.times import recast


class Table(NamedTuple):
    """The labels of an argument, as pandas indexes."""

    index: Any = None
    columns: Any = None
    parts: tuple[Table, ...] = ()  # those of its items, if it is a list of labelled things


def tables_of(arguments: dict[str, Any]) -> dict[str, Table]:
    """The labels of those arguments that have any."""
    return {name: table for name, value in arguments.items() if (table := _table(value))}


def check_alignment(tables: dict[str, Table], by_row: Collection[str] | None = None) -> None:
    """All, or those that go `by_row`, must have the same rows, and R must have z's columns."""
    rows = [
        (name, table.index)
        for name, table in tables.items()
        if table.index is not None and name in (by_row or tables)
    ]
    _check_rows(rows)
    # Many series may have different rows, unless they share a labelled argument.
    for part in tables["z"].parts if "z" in tables else ():
        if part.columns is not None:
            _check_rows([("z", part.index), *rows[:1]])
    axes = [
        (name, names)
        for name in ("z", "R")
        if name in tables
        for names in _component_axes(name, tables)
    ]
    for name, names in axes[1:]:
        check_order(name, names, *axes[0])


def check_order(name: str, names: Any, other: str, wanted: Any) -> None:
    """Columns may have other names than those `wanted`, but not the same ones in other places."""
    names, wanted = list(names), list(wanted)
    if len(names) == len(wanted) and any(
        this != that and this in wanted for this, that in zip(names, wanted, strict=True)
    ):
        raise ValueError(
            f"{name} has the labels {names}, but {other} has {wanted}: put them in the same order"
        )


def check_steps(z: Table, remedy: str) -> None:
    """The rows of z, if they are labelled by times, must pass for equal steps."""
    for part in z.parts:
        if part.columns is not None:
            check_steps(part, remedy)
    axis = None if z.index is None else Axis.of_times(z.index)
    if axis and (fault := uneven_step(axis)):
        before, row, what = fault
        raise ValueError(
            f"row {row}: the time labels of z {what}, from {z.index[before]} to {z.index[row]}, "
            f"but its rows are taken as equal steps: {remedy}"
        )


def check_times(z: Table, times: Any) -> None:
    """`t` may differ from the time labels of z, but may not be those labels in another order."""
    if z.index is None or times.dtype.kind not in "mM" or z.index.is_monotonic_increasing:
        return
    axis = Axis.of_times(z.index)
    if axis and not same(axis.values, times) and same(np.sort(axis.values), times):
        raise ValueError("t holds the labels of z in another order: sort z, as by z.sort_index()")


def same(times: Any, others: Any) -> bool:
    """Whether these are the same times, in whatever unit."""
    return times.dtype.kind == others.dtype.kind and np.array_equal(
        recast(times), recast(others), equal_nan=True
    )


def check_run(z: Any, **others: Any) -> None:
    """The checks for the `run` of a simple form, which knows nothing of time."""
    tables = tables_of({"z": z, **others})
    check_alignment(tables)
    if "z" in tables:
        check_steps(tables["z"], "give kalmite.filter their t, or pass z.to_numpy() if they are")


def _table(value: Any) -> Table | None:
    if value is None or type(value) is np.ndarray:
        return None
    if isinstance(value, list | tuple):
        if not (value and hasattr(value[0], "iloc")):
            return None
        return Table(parts=tuple(_table(item) or Table() for item in value))
    if hasattr(value, "get_index") and value.ndim in (1, 2):  # xarray
        return Table(*(value.indexes.get(dimension) for dimension in value.dims))
    if hasattr(value, "loc") and hasattr(value, "index"):
        value = computed(value)
        return Table(value.index, value.columns if value.ndim == 2 else None)
    return None


def _component_axes(name: str, tables: dict[str, Table]) -> list[Any]:
    """Each of an argument's axes that is labelled by component."""
    table = tables[name]
    found = [table.columns]
    for part in table.parts:  # a series in z, or else one row's entry
        found.append(part.columns)
        found += [] if name == "z" and part.columns is not None else [part.index]
    return [names for names in found if names is not None]


def _check_rows(rows: list[tuple[str, Any]]) -> None:
    rows = [(name, index) for name, index in rows if len(index) != 1 or name == "z"]
    for name, index in rows[1:]:
        other, wanted = rows[0]
        # Unequal lengths are for the check of shapes to report.
        if len(index) == len(wanted) and not _same_labels(index, wanted):
            pairs = enumerate(zip(index, wanted, strict=True))
            row = next((k for k, (this, that) in pairs if str(this) != str(that)), 0)
            raise ValueError(
                f"row {row}: {name} has the label {index[row]!r}, but {other} has {wanted[row]!r}: "
                f"give them one index, or pass {name}.to_numpy() to match their rows by position"
            )


def _same_labels(index: Any, other: Any) -> bool:
    if index.equals(other):
        return True
    if index.nlevels > 1 or other.nlevels > 1:
        return False
    one, two = Axis.of(index), Axis.of(other)
    return bool(one and two and same(one.values, two.values))
