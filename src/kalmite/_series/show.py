"""A `Result` as a pandas table or a Matplotlib plot."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from kalmite._base.containers import count
from kalmite._labels.times import since
from kalmite._series.labels import Labels
from kalmite._types import Array

if TYPE_CHECKING:
    from pandas import DataFrame

    from kalmite._series.result import Result

_BAND = 1.96
_BARELY = 10  # times the median band


def table(result: Result, labels: Labels) -> DataFrame:
    """One row for each of the result's, led by the series' number if there are many."""
    pd = _extra("pandas", "pandas")
    index = labels.table_index()
    if result.x.ndim == 3:
        series, rows = np.indices(result.x.shape[:2]).reshape(2, -1)
        levels = [index.get_level_values(level)[rows] for level in range(index.nlevels)]
        index = pd.MultiIndex.from_arrays([series, *levels], names=["series", *index.names])
    columns = {}
    for prefix, values in ("x", result.x), ("std", result.std):
        for state in range(0 if values is None else values.shape[-1]):
            columns[f"{prefix}{state}"] = values[..., state].ravel()
    means, stds = (_with_m(values, labels) for values in (result.z_mean, result.z_std))
    for component, name in enumerate(_names(labels, means.shape[-1])):
        columns[f"{name}_mean"] = means[..., component].ravel()
        columns[f"{name}_std"] = stds[..., component].ravel()
    frame: DataFrame = pd.DataFrame(columns, index)
    return frame


def plot(
    result: Result, z: Array, labels: Labels, state: int | None, ax: Any, series: int | None
) -> Any:
    """See `Result.plot`."""
    if (series is None) != (result.x.ndim == 2):
        raise ValueError("series must be given for a result of many series, and only then")
    chosen: Any = ... if series is None else _below(series, "series", len(result.x))
    z = z[chosen]
    if state is None:
        means, stds = (_with_m(values, labels)[chosen] for values in (result.z_mean, result.z_std))
        panels = list(zip(_names(labels, z.shape[1]), z.T, means.T, stds.T, strict=True))
    else:
        mean = result.x[chosen][:, _below(state, "state", result.x.shape[-1])]
        std = np.full_like(mean, np.nan) if result.std is None else result.std[chosen][:, state]
        panels = [(f"x{state}", np.full_like(mean, np.nan), mean, std)]

    if ax is None:
        size = (8, min(1.4 + 2.2 * len(panels), 24))
        pyplot = _extra("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(len(panels), sharex=True, figsize=size, layout="constrained")[1]
    axes = np.ravel(ax)
    if len(axes) != len(panels):
        raise ValueError(
            f"ax must hold {len(panels)} axes, one for each component, got {len(axes)}"
        )
    axis = labels.axis()
    along = axis.values
    if along.dtype.kind == "m":
        along = since(np.timedelta64(0, "s"), along, (labels.data or labels).unit or "s")
    band = "95% of measurements" if state is None else "95% band"
    for panel, (name, measured, mean, std) in zip(axes, panels, strict=True):
        _draw(panel, along, measured, mean, std, "forecast" if labels.later else "estimate", band)
        panel.set_ylabel(name)
        if along.dtype.kind == "M":
            _mark_dates(panel, axis.zone)
    axes[-1].set_xlabel(labels.axis_name())
    handles, texts = axes[0].get_legend_handles_labels()
    unique = dict(zip(texts[::-1], handles[::-1], strict=True))
    order = list(dict.fromkeys(texts))
    axes[0].legend(
        [unique[text] for text in order], order, frameon=False, ncols=4, loc="lower left",
        bbox_to_anchor=(0, 1), borderaxespad=0.2,
    )  # fmt: skip
    return ax


def _draw(
    ax: Any, along: Any, measured: Array, mean: Array, std: Array, label: str, band: str
) -> None:
    # An unknown state's mean is a placeholder, and its band has no edge.
    mean, std = np.where(np.isinf(std), np.nan, (mean, std))
    many = len(mean) > 5000
    earlier = ax.dataLim.intervaly.copy()
    if not np.isnan(measured).all():
        size = np.clip(45 / np.sqrt(len(mean)), 1, 5)
        ax.plot(along, measured, ".", color="0.3", ms=size, label="measurements", rasterized=many)
    lone = len(mean) == 1  # a line and a band through one row would not show
    (line,) = ax.plot(along, mean, lw=1.8, marker="o" if lone else "", ms=4, label=label)
    low, high = mean - _BAND * std, mean + _BAND * std
    ax.fill_between(
        along, low, high, color=line.get_color(), alpha=0.16, lw=6 * lone, label=band,
        rasterized=many,
    )  # fmt: skip
    if (hidden := _barely_known(measured, low, high)).any():
        shown = np.concatenate([measured, low[~hidden], high[~hidden], earlier])
        shown = shown[np.isfinite(shown)]
        ax.dataLim.intervaly = shown.min(), shown.max()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(True, color="0.92")
    ax.set_axisbelow(True)
    ax.margins(x=0.01)


def _barely_known(measured: Array, low: Array, high: Array) -> Any:
    """The rows whose band is far wider than most, and than all else that is drawn."""
    width = high - low
    if not (width > 0).any():
        return np.zeros(len(width), bool)
    wide = width > _BARELY * np.quantile(width[width > 0], 0.5, method="lower")
    rest = np.concatenate([measured, low[~wide], high[~wide]])
    return wide & (width > np.nanmax(rest) - np.nanmin(rest))


def _mark_dates(ax: Any, zone: Any) -> None:
    dates = import_module("matplotlib.dates")
    locator = dates.AutoDateLocator(zone)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))


def _with_m(values: Array, labels: Labels) -> Array:
    return values[..., None] if labels.flat else values


def _names(labels: Labels, m: int) -> list[Any]:
    if labels.names is not None and len(set(labels.names)) == m:
        return [name if isinstance(name, str) else f"z{name}" for name in labels.names]
    return ["z"] if m == 1 else [f"z{component}" for component in range(m)]


def _below(value: Any, name: str, size: int) -> int:
    if count(value, name, 0) >= size:
        raise ValueError(f"{name} must be less than {size}, got {value}")
    return int(value)


def _extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {error.name}: install kalmite[{extra}]") from error
