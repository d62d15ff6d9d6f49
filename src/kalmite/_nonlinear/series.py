"""Series of a nonlinear model: the extended filter, and the linear smoother on its tangents."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kalmite._base.containers import step_count
from kalmite._base.inputs import MAX_SIZE, as_floats, locate
from kalmite._nonlinear.filters import implied_measurements, measurement_size, source_for
from kalmite._nonlinear.model import NonlinearModel, refuse_noise
from kalmite._series.job import Job, as_series, by_row, carried
from kalmite._series.labels import Labels
from kalmite._series.loops import Forward
from kalmite._series.passes import Passes, Stack
from kalmite._series.result import Computation, Result
from kalmite._types import Array, Numbers


class Run(NamedTuple):
    """A job of a nonlinear model. u, Q and R are None, a float or by row."""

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
    flat: bool = False  # whether z came without an axis of components

    def computation(self, smooth: bool) -> Computation:
        """Filter each series, on copies of the arrays."""
        run = Run._make(item.copy() if type(item) is np.ndarray else item for item in self)
        if run.z.ndim == 2:
            return Linearised(run, smooth)
        if not len(run.z):
            raise ValueError(f"z must hold at least one series, got shape {run.z.shape}")
        return Stack(_each_series(run, lambda one: Linearised(one, smooth)))

    def forward(self, outputs: dict[str, Array], logged: dict[str, Array]) -> Forward:
        """The pass over one series."""
        job = Job(
            self.model._linear, self.z, Q=self.Q, R=self.R, predict_first=self.predict_first,
            start=None if self.start is None else (self.start, False), gate=self.gate,
        )  # fmt: skip
        return Forward(job, outputs, source_for(self, logged))

    def log_likelihood(self) -> Any:
        """That of each series, in constant memory."""
        if self.z.ndim == 2:
            return self.forward({}, {}).finish()
        return np.array(_each_series(self, Run.log_likelihood))


class Linearised:
    """The filter's one pass, and the linear passes over the model that it met."""

    def __init__(self, run: Run, smooth: bool = False) -> None:
        self.run, self.smooth = run, smooth
        model, (rows, m), n = run.model, run.z.shape, len(run.model.x0)
        shapes: dict[str, tuple[int, ...]] = {"x": (n,), "nominal": (n,), "z": (m,)}
        shapes |= {"F": (n, n)} if callable(model.f) else {}
        shapes |= {"H": (m, n)} if callable(model.h) else {}
        logged = {name: np.empty((rows, *shape)) for name, shape in shapes.items()}
        outputs: dict[str, Any] = {"x": np.empty((rows, n))}  # the errors about the nominal states
        outputs |= {} if smooth else {"P": np.empty((rows, n, n))}
        outputs |= {"Q": np.empty((rows, n, n))} if any(run.points) else {}
        outputs |= {} if run.gate is None else {"rejected": np.empty(rows, bool)}
        forward = run.forward(outputs, logged)
        self.known: dict[str, Any] = {"log_likelihood": forward.finish()}
        self.known["x_prior"] = logged["nominal"]
        self.known["rejected"] = outputs.get("rejected", np.zeros(rows, bool))
        self.known |= {} if smooth else {"x": logged["x"], "P": outputs["P"]}
        self.end = forward.state()[0]
        self.logged = logged | {"errors": outputs["x"], "Q": outputs.get("Q", run.Q)}

    @cached_property
    def passes(self) -> Passes:
        return Passes(_error_job(self.run, self.logged), self.smooth)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Format 1 holds a gated filter's steps with no gate, and its rejections beside them."""
        filtering, rejections = state.pop("filtering", None), state.pop("rejected", ())
        vars(self).update(state)
        if self.run.gate is not None and self.passes.job.gate is None:
            found = (filtering or self.passes).compute(("P_prior", "K", "y", "S", "nis"))
            for row, y, S, nis in rejections:
                found["y"][row], found["S"][row], found["nis"][row] = y, S, nis
            self.known = found | self.known

    @property
    def z(self) -> Array:
        return self.run.z  # type: ignore[no-any-return]

    def compute(self, names: Sequence[str]) -> dict[str, Any]:
        if "z_mean" in names:
            estimates = self.compute(("x", "P"))
            self.known |= implied_measurements(self.run, estimates["x"], estimates["P"])
        if missing := [name for name in names if name not in self.known]:
            found = self.passes.compute(missing)
            if "x" in found:
                self._add_nominal(found["x"])
            self.known = found | self.known
        return {name: self.known[name] for name in (*names, "log_likelihood")}

    def ahead(
        self, end: Any, steps: int, times: Any, unit: str | None, **rows: Numbers
    ) -> Computation:
        given = _supported(by_row(**rows), times, unit)
        return _onward(self.run, self.end, steps, self.z.shape[1], given)

    def _add_nominal(self, x: Array) -> None:
        if self.passes.job.nominal is not None:
            x += self.passes.job.nominal
        angles = list(self.run.model.state_angles)
        x[:, angles] -= 2 * np.pi * np.round(x[:, angles] / (2 * np.pi))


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
        m = measurement_size(Run(model, {}, u=given.get("u")))
    else:
        m = min(max(z.shape[-1], 1), MAX_SIZE) if z.ndim > 1 else 1
    z, flat = as_series(z, m)
    first = bool(predict_first)
    return Run(model, {}, (), z, **given, predict_first=first, gate=gate, flat=flat)


def future(run: Run, start: dict[str, Array], steps: int, u: Numbers, Q: Numbers) -> Result:
    """A filter's `forecast`, from the belief that it has saved."""
    steps = step_count(steps)
    labels, given = Labels(0).ahead(steps, None, None, {"u": u, "Q": Q}), by_row(u=u, Q=Q)
    m = measurement_size(run._replace(start=start, u=given.get("u")))
    return Result(_onward(run, start, steps, m, given), labels, True, carried({}, given, steps))


def _onward(run: Run, start: Any, steps: int, m: int, given: dict[str, Any]) -> Computation:
    z = np.full((steps, m), np.nan)
    return Run(run.model, run.arguments, run.points, z, **given, start=start).computation(False)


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


def _error_job(run: Run, logged: dict[str, Any]) -> Job:
    """The linear filter on the errors that takes the same steps as the one that left these arrays.

    That one set each error e to zero once it had corrected the estimate. Here -F e does so.
    """
    model, errors = run.model, logged["errors"]
    n, offsets = len(model.x0), np.zeros_like(errors)
    if "F" in logged:
        np.einsum("kij,kj->ki", logged["F"][1:], -errors[:-1], out=offsets[1:])
    else:
        np.dot(errors[:-1], -model._linear.F.T, out=offsets[1:])
    return Job(
        model._linear.replace(B=np.eye(n), x0=0),
        logged["z"],
        u=offsets,
        F=logged.get("F"),
        Q=logged["Q"],
        H=logged.get("H"),
        R=float(model.R) if run.R is None and not model._m else run.R,
        predict_first=run.predict_first,
        start=None if run.start is None else (run.start | {"x": np.zeros(n)}, False),
        gate=run.gate,
        nominal=logged["nominal"],
        sensor=callable(model.h),
    )
