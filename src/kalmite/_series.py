"""Whole series: filter, smooth, log_likelihood and forecast."""

from __future__ import annotations

from typing import Any

from kalmite._job import Job, Start, as_readings, by_row, readings_in
from kalmite._labels import Labels
from kalmite._model import Model, count, require_model
from kalmite._nonlinear_model import NonlinearModel
from kalmite._passes import Passes, future
from kalmite._result import Result
from kalmite._times import as_ticks, as_times
from kalmite._types import Numbers


def filter(
    model: Any,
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
    gate: float | None = None,
    noise: Any = None,
    threads: int | None = None,
) -> Result:
    """Estimate the state at each row of a series from the readings up to that row.

    Parameters
    ----------
    model : Model or NonlinearModel
        The latter gets the extended filter, and takes only u (as ``f(x, u=...)``), Q and R by row.
    z : (rows, m), (rows,) if m is 1, or (series, rows, m)
        NaN, None, a masked entry or ``pandas.NA`` marks a missing component.
    u, F, Q, B : optional
        One entry for each row, which leads into that row's reading. A scalar applies to all.
    H, R : optional
        One entry for each row. They may be NaN where the reading is missing.
    t : (rows,), optional
        The rows' times, for a model that knows its dynamics in time. x0 holds at ``t[0]``.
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
    given = by_row(u=u, F=F, Q=Q, B=B, H=H, R=R)
    if isinstance(model, NonlinearModel):
        run = model._run(z, given, t, unit, predict_first, gate, noise)
        return run.result(z, False, covariance)
    job, flat, times = prepare(model, z, given, t, unit, predict_first, gate, noise)
    labels = Labels.of(z, job.z.shape[-2], flat, t, times, unit)
    return Result(passes_for(job.frozen(), False, threads), labels, covariance)


def smooth(
    model: Any,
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
    gate: float | None = None,
    noise: Any = None,
    threads: int | None = None,
) -> Result:
    """Estimate the state at each row of a series from all its readings.

    The arguments are those of `filter`.

    Examples
    --------
    >>> import kalmite as km
    >>> km.smooth(km.Model.random_walk(q=1.0, r=1.0), [1013, None, 1017]).x[:, 0]
    array([1014., 1015., 1016.])
    """
    given = by_row(u=u, F=F, Q=Q, B=B, H=H, R=R)
    if isinstance(model, NonlinearModel):
        run = model._run(z, given, t, unit, predict_first, gate, noise)
        return run.result(z, True, covariance)
    job, flat, times = prepare(model, z, given, t, unit, predict_first, gate, noise)
    labels = Labels.of(z, job.z.shape[-2], flat, t, times, unit)
    return Result(passes_for(job.frozen(), True, threads), labels, covariance)


def log_likelihood(
    model: Any,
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
    gate: float | None = None,
    noise: Any = None,
    threads: int | None = None,
) -> float | Any:
    """The log of the density of a series' readings, in constant memory; with many, one for each.

    The arguments are those of `filter`. A reading that an unknown state uses up adds only
    ``-log(w'w) / 2``, where w is how it sees the unknown directions, as in R's KFAS.

    Examples
    --------
    >>> import kalmite as km
    >>> round(km.log_likelihood(km.Model(F=1, H=1, Q=1, R=1, P0=1), [1, 2, 3]), 6)
    -5.207648
    """
    given = by_row(u=u, F=F, Q=Q, B=B, H=H, R=R)
    if isinstance(model, NonlinearModel):
        run = model._run(z, given, t, unit, predict_first, gate, noise)
        return run.log_likelihood()
    job = prepare(model, z, given, t, unit, predict_first, gate, noise)[0]
    return passes_for(job, False, threads).compute(())["log_likelihood"]


def forecast(
    model: Model, saved: Any, fresh: bool, steps: int, u: Numbers, t: Any, H: Numbers, noise: Any
) -> Result:
    """`KalmanFilter.forecast`, from the belief that its engine has saved."""
    steps = count(steps, "steps", 0)
    start: Start = saved, fresh
    labels, times = Labels(0).ahead(steps, t, None)
    return Result(future(model, start, steps, times, None, {"u": u, "H": H}, noise), labels)


def prepare(
    model: Any,
    z: Numbers,
    given: dict[str, Any],
    t: Any,
    unit: str | None,
    predict_first: bool,
    gate: float | None,
    noise: Any,
) -> tuple[Job, bool, Any]:
    """Return the job, whether z came without an axis of readings, and t from `as_times`."""
    readings, flat = as_readings(z, readings_in(given.get("H"), require_model(model)))
    times, ticked, ticks = None, None, 1.0
    if t is not None:
        times = as_times(t)
        ticked, ticks = as_ticks(times, unit)
    elif unit is not None:
        raise ValueError("unit was given without t: pass the rows' times, such as t=z.index")
    job = Job(
        model, readings, **given, t=ticked, ticks=ticks, predict_first=bool(predict_first),
        gate=gate, noise=noise,
    )  # fmt: skip
    return job, flat, times


def passes_for(job: Job, smooth: bool, threads: int | None) -> Passes:
    """What runs a job."""
    return Passes(job, smooth, None if threads is None else count(threads, "threads", 1))
