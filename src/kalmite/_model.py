"""The linear model: validated once, immutable, and shared by every kind of filter."""

from collections.abc import Callable
from typing import Any, NoReturn, get_args

import numpy as np

from kalmite import _storage
from kalmite._base.containers import count, step_count
from kalmite._base.inputs import MAX_SIZE, as_floats, covariance, number
from kalmite._engine.core import (
    Discretizer,
    checked_start,
    matrix_dynamics,
    matrix_sensor,
    timed_dynamics,
)
from kalmite._timing import Noise, Timing
from kalmite._types import Array, Numbers
lazy from kalmite._steady import SteadyState, steady_state

_FIELDS = ("F", "H", "Q", "R", "B", "x0", "P0")

_NO_FIXED_GAIN = "its gain depends on the state, so it never settles to a simple form"


class _Field[Value]:
    """A read-only attribute that says what to do instead of setting it."""

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self.read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: object, owner: type) -> Value:
        return self.read(model) if model is not None else self  # type: ignore[return-value]

    def __set__(self, model: object, value: NoReturn) -> None:
        raise AttributeError(f"a Model never changes: use model.replace({self.name}=...)")


class Model:
    """A linear model with Gaussian noise: ``x = F x + B u + N(0, Q)``, ``z = H x + N(0, R)``.

    Parameters
    ----------
    F : (n, n)
        How the state moves in one step.
    H : (m, n)
        What the sensors read. A vector is one sensor.
    Q, R : scalar, diagonal or matrix
        Variances of the process noise in one step, and of a measurement. They may be singular.
    B : (n, k), optional
        How a control ``u`` moves the state.
    x0 : (n,), optional
        The state before the first predict. Zeros if left out.
    P0 : scalar, diagonal or matrix, optional
        Its variance. If left out nothing is known; ``inf`` marks one state as unknown.

    Examples
    --------
    >>> import kalmite as km
    >>> model = km.Model(F=[[1, 1], [0, 1]], H=[1, 0], Q=0.01, R=4.0, P0=100.0)
    >>> model.replace(R=9.0).R
    array([[9.]])
    """

    __slots__ = ("__weakref__", "_dynamics", "_has_x0", "_prior", "_sensor", "_timing")

    F = _Field[Array](lambda model: model._dynamics.matrices()[0])
    Q = _Field[Array](lambda model: model._dynamics.matrices()[1])
    B = _Field["Array | None"](lambda model: model._dynamics.matrices()[2])
    H = _Field[Array](lambda model: model._sensor.matrices()[0])
    R = _Field[Array](lambda model: model._sensor.matrices()[1])
    x0 = _Field[Array](lambda model: model._prior[0])
    P0 = _Field["Array | None"](lambda model: model._prior[1])

    def __init__(
        self,
        F: Numbers,
        H: Numbers,
        Q: Numbers,
        R: Numbers,
        B: Numbers = None,
        x0: Numbers = None,
        P0: Numbers = None,
    ) -> None:
        self._set_matrices(F, Q, B)
        self._set_sensor(H, R)
        self._set_start(x0, P0)

    @classmethod
    def continuous(
        cls,
        A: Numbers,
        H: Numbers,
        q: Numbers,
        R: Numbers,
        dt: float = 1.0,
        B: Numbers = None,
        x0: Numbers = None,
        P0: Numbers = None,
    ) -> Model:
        """The model of ``dx/dt = A x + B u + noise``, where the white noise has density `q`.

        F is ``expm(A dt)``, and ``u`` holds through a step. Filters accept any other ``dt``.
        """
        timing = _checked_timing(A, q, B, dt, "white", _is_single(q, "q"), _is_single(R, "R"))
        return cls._timed(timing, H, R, x0, P0)

    @classmethod
    def random_walk(
        cls,
        q: Numbers,
        r: Numbers,
        axes: int = 1,
        dt: float = 1.0,
        x0: Numbers = None,
        P0: Numbers = None,
    ) -> Model:
        """A level whose variance grows by `q` in unit time, read with variance `r`.

        `q` and `r` may each be a scalar, one value for each axis, or a matrix over the axes.
        """
        return cls._kinematic(1, q, r, axes, dt, "white", x0, P0)

    @classmethod
    def constant_velocity(
        cls,
        q: Numbers,
        r: Numbers,
        axes: int = 1,
        dt: float = 1.0,
        discrete: bool = False,
        x0: Numbers = None,
        P0: Numbers = None,
    ) -> Model:
        """Positions, then velocities, with the positions read with variance `r`.

        `q` is the density of a white acceleration or, if `discrete`, the variance of an
        acceleration that is drawn once a step.
        """
        return cls._kinematic(2, q, r, axes, dt, "held" if discrete else "white", x0, P0)

    @classmethod
    def constant_acceleration(
        cls,
        q: Numbers,
        r: Numbers,
        axes: int = 1,
        dt: float = 1.0,
        discrete: bool = False,
        x0: Numbers = None,
        P0: Numbers = None,
    ) -> Model:
        """Positions, velocities, then accelerations, with the positions read with variance `r`.

        `q` is the density of a white jerk or, if `discrete`, the variance of a change in
        acceleration that is drawn once a step.
        """
        return cls._kinematic(3, q, r, axes, dt, "jump" if discrete else "white", x0, P0)

    def replace(self, **changes: Numbers) -> Model:
        """A model with some of F, H, Q, R, B, x0 and P0 changed.

        With a new F, Q or B it no longer knows its dynamics in time, and refuses ``dt``.
        """
        if unknown := changes.keys() - _FIELDS:
            raise TypeError(f"replace takes {', '.join(_FIELDS)}; got {', '.join(sorted(unknown))}")
        model = object.__new__(type(self))
        model._dynamics, model._timing, model._sensor = self._dynamics, self._timing, self._sensor
        model._prior, model._has_x0 = self._prior, self._has_x0
        if "F" in changes or "Q" in changes or "B" in changes:
            F, Q, B = self._dynamics.matrices()
            model._set_matrices(changes.get("F", F), changes.get("Q", Q), changes.get("B", B))
        resized = model._dynamics.n != self._dynamics.n
        if resized or "H" in changes or "R" in changes:
            H, R = self._sensor.matrices()
            model._set_sensor(changes.get("H", H), changes.get("R", R))
        if resized or "x0" in changes or "P0" in changes:
            new = self._arguments() | changes
            model._set_start(new["x0"], new["P0"])
        return model

    def simulate(self, steps: int, seed: Any = None, *, u: Numbers = None) -> tuple[Array, Array]:
        """Draw the true states, ``(steps, n)``, and the measurements, ``(steps, m)``.

        The start is drawn from x0 and P0; states that P0 leaves unknown start at x0. `u` is one
        control for each step, and zero if left out. `seed` goes to `numpy.random.default_rng`.
        """
        steps = step_count(steps)
        rng = np.random.default_rng(seed)
        known = np.zeros_like(self.F) if self.P0 is None else np.nan_to_num(self.P0, posinf=0.0)
        start = self.x0 + _draw(rng, known, 1)[0]
        x = _draw(rng, self.Q, steps)
        self._dynamics.roll(start, 0.0 if u is None and self.B is not None else u, x)
        return x, x @ self.H.T + _draw(rng, self.R, steps)

    def steady_state(self) -> SteadyState:
        """The gain and covariances that a filter of this model settles to."""
        return steady_state(self)

    def __repr__(self) -> str:
        shown = (
            f"{name}={value.tolist() if value.size <= 36 else f'<shape {value.shape}>'}"
            for name, value in self._arguments().items()
            if value is not None
        )
        return f"Model({', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        timing = None if self._timing is None else self._timing._asdict()
        return _storage.pack(self, **self._arguments(), timing=timing)

    def __setstate__(self, state: object) -> None:
        saved = _storage.unpack(self, state)
        if saved["timing"] is None:
            self._set_matrices(saved["F"], saved["Q"], saved["B"])
        else:
            timing = _storage.fields(saved["timing"])
            self._set_timing(_checked_timing(*(timing[name] for name in Timing._fields)))
        self._set_sensor(saved["H"], saved["R"])
        self._set_start(saved["x0"], saved["P0"])

    @classmethod
    def _kinematic(
        cls,
        order: int,
        q: Numbers,
        r: Numbers,
        axes: int,
        dt: float,
        noise: Noise,
        x0: Numbers,
        P0: Numbers,
    ) -> Model:
        axes = count(axes, "axes", 1)
        n = order * axes
        if n > MAX_SIZE:
            raise ValueError(f"axes={axes} makes {n} states, but the limit is {MAX_SIZE}")
        W = np.zeros((n, n))
        W[-axes:, -axes:] = covariance(q, "q", axes)
        timing = Timing(
            np.eye(n, k=axes),
            W,
            None,
            _checked_dt(dt),
            noise,
            _is_single(q, "q"),
            _is_single(r, "r"),
        )
        return cls._timed(timing, np.eye(axes, n), covariance(r, "r", axes), x0, P0)

    @classmethod
    def _timed(cls, timing: Timing, H: Numbers, R: Numbers, x0: Numbers, P0: Numbers) -> Model:
        model = object.__new__(cls)
        model._set_timing(timing)
        model._set_sensor(H, R)
        model._set_start(x0, P0)
        return model

    def _with_noise(self, Q: Array, R: Array) -> Model:
        """``replace(Q=Q, R=R)`` with less overhead, for `fit`."""
        model = object.__new__(Model)
        F, _, B = self._dynamics.matrices()
        model._dynamics, model._timing = matrix_dynamics(F, Q, B), None
        model._sensor = matrix_sensor(len(F), self._sensor.matrices()[0], R)
        model._prior, model._has_x0 = self._prior, self._has_x0
        return model

    def _arguments(self) -> dict[str, Any]:
        """The keywords that would make this model's matrices again."""
        arguments = {name: getattr(self, name) for name in _FIELDS}
        return arguments if self._has_x0 else arguments | {"x0": None}

    def _start(self, x0: Numbers = None, P0: Numbers = None) -> tuple[Numbers, Numbers]:
        """The x0 and P0 that a filter starts from, given its own."""
        own_x0, own_P0 = self._prior
        if P0 is None and own_P0 is None and (x0 is not None or self._has_x0):
            raise ValueError(
                "x0 was given without P0, which means that nothing is known, so x0 would be "
                "ignored: give P0, the variance of x0, or leave x0 out"
            )
        return own_x0 if x0 is None else x0, own_P0 if P0 is None else P0

    def _set_matrices(self, F: Numbers, Q: Numbers, B: Numbers) -> None:
        if F is None or Q is None:
            raise TypeError(f"{'F' if F is None else 'Q'} is required, got None")
        self._dynamics = matrix_dynamics(F, Q, B)
        self._timing: Timing | None = None

    def _set_timing(self, timing: Timing) -> None:
        self._dynamics, self._timing = timed_dynamics(Discretizer(timing)), timing

    def _set_sensor(self, H: Numbers, R: Numbers) -> None:
        if H is None or R is None:
            raise TypeError(f"{'H' if H is None else 'R'} is required, got None")
        self._sensor = matrix_sensor(self._dynamics.n, H, R)

    def _set_start(self, x0: Numbers, P0: Numbers) -> None:
        self._prior, self._has_x0 = checked_start(self._dynamics.n, x0, P0), x0 is not None


def require_model(model: object, why: str = _NO_FIXED_GAIN) -> Model:
    """Return `model`, or say what was given in its place, and `why` a nonlinear one will not do."""
    if not isinstance(model, Model):
        kind = type(model).__name__
        reason = f": {why}" * hasattr(type(model), "_prepare_run")
        raise TypeError(f"model must be a kalmite.Model, got {kind}{reason}")
    return model


def _is_single(variance: Numbers, name: str) -> bool:
    return as_floats(variance, name).size == 1


def _checked_dt(dt: Numbers) -> float:
    step = number(dt, "dt")
    if step < 0:
        raise ValueError(f"dt must not be negative, got {step}")
    return step


def _checked_timing(
    A: Numbers, q: Numbers, B: Numbers, dt: Numbers, noise: Noise, one_q: bool, one_r: bool
) -> Timing:
    if noise not in get_args(Noise):
        raise ValueError(f"the pickled state is damaged: its noise is {noise!r}")
    A, _, B = matrix_dynamics(A, 0.0, B, "A").matrices()
    return Timing(
        A, covariance(q, "q", len(A)), B, _checked_dt(dt), noise, bool(one_q), bool(one_r)
    )


def _draw(rng: np.random.Generator, C: Array, rows: int) -> Array:
    """Rows from N(0, C). Factoring the correlations keeps the digits of states in small units."""
    std = np.sqrt(np.diag(C))
    unit = np.where(std > 0, std, 1.0)
    values, vectors = np.linalg.eigh(C / unit / unit[:, None])
    values[values < len(C) * np.finfo(float).eps * values.max()] = 0.0
    draws: Array = rng.standard_normal((rows, len(C))) @ (vectors * np.sqrt(values)).T * std
    return draws
