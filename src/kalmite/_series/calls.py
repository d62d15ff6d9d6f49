"""Whole series: filter, smooth, log_likelihood and forecast."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kalmite._base.containers import computed, step_count
from kalmite._base.threads import checked_threads
from kalmite._labels.times import as_ticks
from kalmite._model import Model
from kalmite._series.job import Job, Start, as_series, by_row, carried, component_count, passed
from kalmite._series.labels import Labels
from kalmite._series.passes import Passes, future
from kalmite._series.result import Computation, Result
from kalmite._types import Numbers

if TYPE_CHECKING:
    from kalmite._engine.robust import Gate, StudentT
    from kalmite._nonlinear.model import NonlinearModel
    from kalmite._nonlinear.series import Run

_NO_LABELS = Labels(0)


def filter(
    model: Model | NonlinearModel,
    z: Numbers,
    *,
    u: Numbers = None,
    t: Any = None,
    unit: str | None = None,
    F: Numbers = None,
    Q: Numbers = None,
    B: Numbers = None,
    H: Numbers = None,
    R: Numbers = None,
    predict_first: bool = True,
    covariance: bool = True,
    gate: float | Gate | None = None,
    noise: StudentT | None = None,
    threads: int | None = None,
) -> Result:
    """Estimate the state at each row of a series from the measurements up to that row.

    Parameters
    ----------
    model : Model or NonlinearModel
        The latter gets the extended filter, and takes only u (for f and h), Q and R by row.
    z : (rows, m), (rows,) if m is 1, or (series, rows, m)
        NaN, None, a masked entry or ``pandas.NA`` marks a missing component.
    u, F, Q, B : optional
        One entry for each row, which leads into that row's measurement. A scalar applies to all,
        and so does a first axis of 1, as in ``Q=Q[None]``.
        Many series share these, unless `u` is (series, rows, k) or `t` is (series, rows).
    H, R : optional
        Likewise. They may be NaN where the component is missing.
    t : (rows,) or "rows", optional
        The rows' times, for a model that knows its dynamics in time. x0 holds at ``t[0]``.
        Without it rows are equal steps, and time labels that run backwards or have a wide gap
        are an error. "rows" makes them equal steps whatever their labels say.
    unit : {"W", "D", "h", "m", "s", "ms", "us", "ns"}, optional
        The unit of the model's time, if `t` holds datetimes or timedeltas.
    predict_first : bool
        If false, x0 and P0 are the prior of the first row.
    covariance : bool
        If false, the result holds no P.
    gate, noise : optional
        As for `KalmanFilter`.
    threads : int, optional
        For many series. By default, a large job uses every core.

    Examples
    --------
    >>> import kalmite as km
    >>> km.filter(km.Model.random_walk(q=1.0, r=1.0), [1013, None, 1017]).x[:, 0]
    array([1013., 1013., 1016.])
    """
    given = passed(u=u, F=F, Q=Q, B=B, H=H, R=R)
    return _result(False, model, z, given, t, unit, predict_first, covariance, gate, noise, threads)


def smooth(
    model: Model | NonlinearModel,
    z: Numbers,
    *,
    u: Numbers = None,
    t: Any = None,
    unit: str | None = None,
    F: Numbers = None,
    Q: Numbers = None,
    B: Numbers = None,
    H: Numbers = None,
    R: Numbers = None,
    predict_first: bool = True,
    covariance: bool = True,
    gate: float | Gate | None = None,
    noise: StudentT | None = None,
    threads: int | None = None,
) -> Result:
    """Estimate the state at each row of a series from all its measurements.

    The arguments are those of `filter`.

    Examples
    --------
    >>> import kalmite as km
    >>> km.smooth(km.Model.random_walk(q=1.0, r=1.0), [1013, None, 1017]).x[:, 0]
    array([1014., 1015., 1016.])
    """
    given = passed(u=u, F=F, Q=Q, B=B, H=H, R=R)
    return _result(True, model, z, given, t, unit, predict_first, covariance, gate, noise, threads)


def log_likelihood(
    model: Model | NonlinearModel,
    z: Numbers,
    *,
    u: Numbers = None,
    t: Any = None,
    unit: str | None = None,
    F: Numbers = None,
    Q: Numbers = None,
    B: Numbers = None,
    H: Numbers = None,
    R: Numbers = None,
    predict_first: bool = True,
    gate: float | Gate | None = None,
    noise: StudentT | None = None,
    threads: int | None = None,
) -> float | Any:
    """The log-density of a series' measurements, in constant memory; with many, one for each.

    The arguments are those of `filter`. A component that an unknown state uses up adds only
    ``-log(w'w) / 2``, where w is how it sees the unknown directions, as in R's KFAS.

    Examples
    --------
    >>> import kalmite as km
    >>> round(km.log_likelihood(km.Model(F=1, H=1, Q=1, R=1, P0=1), [1, 2, 3]), 6)
    -5.207648
    """
    given = passed(u=u, F=F, Q=Q, B=B, H=H, R=R)
    threads = checked_threads(threads)
    if not isinstance(model, Model):
        return _nonlinear(model, z, given, t, unit, predict_first, gate, noise)[0].log_likelihood()
    job = prepare(model, z, given, t, unit, predict_first, gate, noise)[0]
    return Passes(job, False, threads).compute(())["log_likelihood"]


def forecast(
    model: Model,
    saved: Any,
    fresh: bool,
    steps: int,
    u: Numbers,
    t: Any,
    H: Numbers,
    R: Numbers,
    noise: Any,
) -> Result:
    """`KalmanFilter.forecast`, from the belief that the filter has saved."""
    steps = step_count(steps)
    start: Start = saved, fresh
    given = {"u": u, "H": H, "R": R}
    labels = _NO_LABELS.of_rows(0, False, model._timing).ahead(steps, t, None, given)
    rows = by_row(**given)
    computation = future(model, start, steps, labels.times, None, rows, noise)
    return Result(computation, labels, True, carried({}, rows, steps))


def prepare(
    model: Model,
    z: Numbers,
    given: dict[str, Any],
    t: Any,
    unit: str | None,
    predict_first: bool,
    gate: float | Gate | None,
    noise: Any,
) -> tuple[Job, Labels, bool]:
    """Return the job, its checked labels, and whether z came without an axis of components."""
    labels, ticked, ticks = _NO_LABELS, None, 1.0
    if given or type(z) is not np.ndarray or t is not None or unit is not None:
        z = computed(z)
        labels, given = Labels.of(z, given, t, unit), by_row(**given)
        if labels.times is not None:
            ticked, ticks = as_ticks(labels.times, unit)
    measurements, flat = as_series(z, component_count(given.get("H"), model))
    # `as_times` flattens a column, but for series of one row it holds the time of each.
    if ticked is not None and measurements.shape[:-1] == (*ticked.shape, 1) != (1, 1):
        ticked, labels = ticked[:, None], labels._replace(times=labels.times[:, None])
    job = Job(
        model, measurements, **given, t=ticked, ticks=ticks, predict_first=bool(predict_first),
        gate=gate, noise=noise,
    )  # fmt: skip
    return job, labels, flat


def _result(
    smooth: bool,
    model: Model | NonlinearModel,
    z: Numbers,
    given: dict[str, Numbers],
    t: Any,
    unit: str | None,
    predict_first: bool,
    covariance: bool,
    gate: float | Gate | None,
    noise: Any,
    threads: int | None,
) -> Result:
    threads = checked_threads(threads)
    job: Job | Run
    computation: Computation
    if isinstance(model, Model):
        job, labels, flat = prepare(model, z, given, t, unit, predict_first, gate, noise)
        labels = labels.of_rows(job.z.shape[-2], flat, model._timing)
        computation = Passes(job.frozen(), smooth, threads)
    else:
        job, labels = _nonlinear(model, z, given, t, unit, predict_first, gate, noise)
        computation = job.computation(smooth)
    if not given:
        return Result(computation, labels, covariance)
    rows = {name: getattr(job, name) for name in given}
    return Result(computation, labels, covariance, carried({}, rows, labels.rows))


def _nonlinear(
    model: Any, z: Numbers, given: dict[str, Numbers], t: Any, unit: str | None, *settings: Any
) -> tuple[Run, Labels]:
    if not hasattr(type(model), "_prepare_run"):
        raise TypeError(f"model must be a Model or a NonlinearModel, got {type(model).__name__}")
    z = computed(z)
    labels = Labels.of(z, given, t, unit)
    run = model._prepare_run(z, by_row(**given), labels.times, unit, *settings)
    return run, labels.of_rows(run.z.shape[-2], run.flat, None)
