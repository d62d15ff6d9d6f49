"""Series of a nonlinear model: the extended filter, and the linear smoother on its tangents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kalmite._base.counts import step_count
from kalmite._base.inputs import MAX_SIZE, as_floats
from kalmite._nonlinear.model import NonlinearModel, refuse_noise
from kalmite._nonlinear.trail import Trail, implied_readings, locate, reading_size
from kalmite._series.episodes import Verdicts, as_filtered, in_hindsight
from kalmite._series.job import Job, as_readings, by_row, carried
from kalmite._series.labels import Labels
from kalmite._series.passes import SMOOTHED, Passes, Stack
from kalmite._series.result import Result, Source
from kalmite._types import Array, Numbers


class Run(NamedTuple):
    """What a `Trail` filters. u, Q and R are None, a float or by row."""

    model: NonlinearModel
    arguments: dict[str, Any]  # for f and h, on every row
    points: tuple[float, ...] = ()  # the `Linearizer` of an unscented filter takes these
    z: Any = None  # (rows, m), or (series, rows, m)
    u: Any = None
    Q: Any = None
    R: Any = None
    predict_first: bool = True
    start: dict[str, Array] | None = None  # a saved belief, in place of the model's x0 and P0
    gate: Any = None
    flat: bool = False  # whether z came without an axis of readings

    def source(self, smooth: bool) -> Source:
        """Filter each series, on copies of the arrays."""
        run = Run._make(item.copy() if type(item) is np.ndarray else item for item in self)
        if run.z.ndim == 2:
            return Linearised(run, smooth)
        if not len(run.z):
            raise ValueError(f"z must hold at least one series, got shape {run.z.shape}")
        return Stack(_each_series(run, lambda one: Linearised(one, smooth)))

    def log_likelihood(self) -> Any:
        """That of each series, in constant memory."""
        if self.z.ndim == 2:
            return Trail(self, {}).finish()[0]
        return np.array(_each_series(self, Run.log_likelihood))


class Linearised:
    """A `Result`'s source. The filter runs once, and the linear passes follow its trail."""

    # Set where a gate makes the filter's job differ from the smoother's.
    filtering: Passes | None = None

    def __init__(self, run: Run, smooth: bool = False) -> None:
        self.run, self.smooth = run, smooth
        model, (rows, m), n = run.model, run.z.shape, len(run.model.x0)
        shapes: dict[str, tuple[int, ...]] = {"x": (n,), "x_prior": (n,), "z": (m,)}
        shapes |= {} if smooth else {"P": (n, n)}
        shapes |= {"F": (n, n)} if callable(model.f) else {}
        shapes |= {"H": (m, n)} if callable(model.h) else {}
        shapes |= {"Q": (n, n)} if run.gate is not None or any(run.points) else {}
        arrays = {name: np.empty((rows, *shape)) for name, shape in shapes.items()}
        if callable(model.f) or model.state_angles:
            arrays["push"] = np.zeros((rows + 1, n))
        if run.gate is not None:
            arrays |= {"waited": np.zeros(rows), "jump": np.zeros((rows, n))}
        trail = Trail(run, arrays)
        log_likelihood, self.end = trail.finish()
        self.rejected = trail.rejected
        self.known: dict[str, Any] = {"log_likelihood": log_likelihood}
        self.known["x_prior"] = arrays["x_prior"]
        self.known |= {} if smooth else {"x": arrays["x"], "P": arrays["P"]}
        self.known["rejected"] = np.isin(np.arange(rows), [row for row, *_ in self.rejected])
        smoothed = job = _linear_job(run, arrays)
        if run.gate is not None:
            verdicts = Verdicts(self.known["rejected"], arrays["waited"], arrays["jump"])
            filtered = as_filtered(job, verdicts)
            smoothed = in_hindsight(job, verdicts, run.gate) if smooth else filtered
            self.filtering = Passes(filtered)
        self.passes = Passes(smoothed, smooth)

    @property
    def z(self) -> Array:
        return self.run.z  # type: ignore[no-any-return]

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        if "z_mean" in names:
            estimates = self.compute(("x", "P"))
            self.known |= implied_readings(self.run, estimates["x"], estimates["P"])
        if missing := [name for name in names if name not in self.known]:
            self.known = self._follow_trail(missing) | self.known
        return {name: self.known[name] for name in (*names, "log_likelihood")}

    def ahead(self, steps: int, times: Any, unit: str | None, **rows: Numbers) -> Source:
        given = _supported(by_row(**rows), times, unit)
        return _onward(self.run, self.end, steps, self.z.shape[1], given)

    def _follow_trail(self, names: Sequence[str]) -> dict[str, Any]:
        passes = self.passes if names[0] in SMOOTHED else self.filtering or self.passes
        found = passes.compute(names)
        if "x" in found:
            angles = list(self.run.model.state_angles)
            turns = np.round(found["x"][:, angles] / (2 * np.pi))
            found["x"][:, angles] -= 2 * np.pi * turns
        for row, *values in self.rejected:
            for name, value in zip(("y", "S", "nis"), values, strict=True):
                if name in found:
                    found[name][row] = value
        return found


def prepare_run(
    model: NonlinearModel,
    z: Numbers,
    given: dict[str, Any],
    t: Any,
    unit: str | None,
    predict_first: bool,
    gate: Any,
    noise: Any,
) -> Run:
    """The run of one or many series, from the arguments of `filter`."""
    refuse_noise(noise)
    given, z = _supported(given, t, unit), as_floats(z, "z")
    # Where the model leaves m open, z tells it, unless it is all gaps or may be columns.
    if model._m or z.shape[2:] == (1,) or (z.ndim == 1 and np.isnan(z).all()):
        m = reading_size(Run(model, {}, u=given.get("u")))
    else:
        m = min(max(z.shape[-1], 1), MAX_SIZE) if z.ndim > 1 else 1
    z, flat = as_readings(z, m)
    return Run(model, {}, (), z, **given, predict_first=bool(predict_first), gate=gate, flat=flat)


def future(run: Run, start: dict[str, Array], steps: int, u: Numbers, Q: Numbers) -> Result:
    """A filter's `forecast`, from the belief that its engine has saved."""
    steps = step_count(steps)
    labels, given = Labels(0).ahead(steps, None, None, {"u": u, "Q": Q}), by_row(u=u, Q=Q)
    m = reading_size(run._replace(start=start, u=given.get("u")))
    return Result(_onward(run, start, steps, m, given), labels, True, carried({}, given, steps))


def _onward(run: Run, start: Any, steps: int, m: int, given: dict[str, Any]) -> Source:
    z = np.full((steps, m), np.nan)
    return Run(run.model, run.arguments, run.points, z, **given, start=start).source(False)


def _each_series(run: Run, work: Any) -> list[Any]:
    done = []
    try:
        for z in run.z:
            done.append(work(run._replace(z=z)))
    except Exception as error:
        locate(error, f"series {len(done)}, ")
        raise
    return done


def _supported(given: dict[str, Any], t: Any, unit: str | None) -> dict[str, Any]:
    if t is not None or unit is not None:
        raise ValueError(
            "t and unit need a model that knows its dynamics in time, and a NonlinearModel does "
            "not: pass each row's time step as u, which reaches f(x, u), and its noise as Q"
        )
    if refused := given.keys() & {"F", "B", "H"}:
        raise ValueError(
            f"{min(refused)} by row is not supported with a NonlinearModel, whose series take u, Q "
            f"and R: step an ExtendedKalmanFilter to change the functions from row to row"
        )
    return given


def _linear_job(run: Run, arrays: dict[str, Array]) -> Job:
    """The linear filter that takes the same steps as the one that left these arrays."""
    model = run.model
    push = arrays.get("push")
    return Job(
        model._linear if push is None else model._linear.replace(B=np.eye(len(model.x0))),
        arrays["z"],
        u=None if push is None else push[:-1],
        F=arrays.get("F"),
        Q=arrays.get("Q", run.Q),
        H=arrays.get("H"),
        R=float(model.R) if run.R is None and not model._m else run.R,
        predict_first=run.predict_first,
        start=None if run.start is None else (run.start, False),
    )
