"""Whole series: filter, smooth, log_likelihood and forecast."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kalmite._core.threads import checked_threads
from kalmite._model import Model, step_count
from kalmite._series.job import Job, Start, as_readings, by_row, readings_in
from kalmite._series.labels import Labels
from kalmite._series.passes import Passes, future
from kalmite._series.result import Result
from kalmite._series.times import as_ticks, as_times
from kalmite._types import Numbers

if TYPE_CHECKING:
    from kalmite._nonlinear.model import NonlinearModel
    from kalmite._nonlinear.series import Run
    from kalmite._robust.noise import StudentT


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
    gate: float | None = None,
    noise: StudentT | None = None,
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
        Many series share these, unless `u` is (series, rows, k) or `t` is (series, rows).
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
    gate: float | None = None,
    noise: StudentT | None = None,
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
    gate: float | None = None,
    noise: StudentT | None = None,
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
    threads = checked_threads(threads)
    if not isinstance(model, Model):
        return _nonlinear(model, z, given, t, unit, predict_first, gate, noise).log_likelihood()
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
    """`KalmanFilter.forecast`, from the belief that its engine has saved."""
    steps = step_count(steps)
    start: Start = saved, fresh
    labels, times = Labels(0).ahead(steps, t, None)
    return Result(future(model, start, steps, times, None, {"u": u, "H": H, "R": R}, noise), labels)


def prepare(
    model: Model,
    z: Numbers,
    given: dict[str, Any],
    t: Any,
    unit: str | None,
    predict_first: bool,
    gate: float | None,
    noise: Any,
) -> tuple[Job, bool, Any]:
    """Return the job, whether z came without an axis of readings, and t from `as_times`."""
    readings, flat = as_readings(z, readings_in(given.get("H"), model))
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


def _result(
    smooth: bool,
    model: Model | NonlinearModel,
    z: Numbers,
    given: dict[str, Any],
    t: Any,
    unit: str | None,
    predict_first: bool,
    covariance: bool,
    gate: float | None,
    noise: Any,
    threads: int | None,
) -> Result:
    threads = checked_threads(threads)
    if not isinstance(model, Model):
        run = _nonlinear(model, z, given, t, unit, predict_first, gate, noise)
        return run.result(z, smooth, covariance)
    job, flat, times = prepare(model, z, given, t, unit, predict_first, gate, noise)
    labels = Labels.of(z, job.z.shape[-2], flat, t, times, unit)
    if times is not None and model._timing is not None:
        labels = labels._replace(dt=model._timing.dt)
    return Result(Passes(job.frozen(), smooth, threads), labels, covariance)


def _nonlinear(model: Any, *arguments: Any) -> Run:
    from kalmite._nonlinear.model import NonlinearModel
    from kalmite._nonlinear.series import prepare_run

    if not isinstance(model, NonlinearModel):
        raise TypeError(f"model must be a Model or a NonlinearModel, got {type(model).__name__}")
    return prepare_run(model, *arguments)
