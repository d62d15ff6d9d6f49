"""The extended and unscented Kalman filters. __init__.py lists the parts."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON
from libc.math cimport (
    INFINITY, M_PI, copysign, fabs, floor, isfinite, isinf, isnan, log10, pow, remainder, sqrt,
)
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport (
    LARGEST, Entry, all_finite, as_covariance, as_matrix, as_measurement, as_number, as_vector, at,
    check, data_of, fail, floats, is_clean, left_out, new_array, wanted,
)
from kalmite._base.lock cimport Lock, acquire, unlock
from kalmite._base.memory cimport allocate, carve, release, snapshot
from kalmite._engine.core cimport (
    Arguments, Sensor, Source, copy_belief, filter_for, free_filter, read_P, save_estimate,
)
from kalmite._engine.filter cimport Filter, Given, attempt
from kalmite._engine.step cimport hold, load_linear, step
from kalmite._isa.table cimport INFINITE_Z, NOT_FINITE, OK, OVERFLOW, RAISED, Belief, Status
from kalmite._online.linear cimport OnlineFilter, ready, restored, started, take_step
from kalmite._trace.tape cimport CompiledFunction, Evaluator
from kalmite.kernels.linalg cimport difference, dot, mirror
from kalmite.kernels.target cimport EXACT, LIMIT, NOISE, ROUNDING, TINY
from kalmite.kernels.ud cimport pivoted_ldl, take_column

from zlib import crc32

import numpy as np

from kalmite import _storage
from kalmite._base.inputs import locate
from kalmite._nonlinear.model import angle_indices, keywords_of, refuse_noise, require_nonlinear

cnp.import_array()

include "function.pxi"
include "search.pxi"
include "tangent.pxi"
include "unscented.pxi"
include "linearize.pxi"
include "series.pxi"


cdef class NonlinearFilter(OnlineFilter):
    """What the extended and unscented filters share: all but how their `Linearizer` is set up.

    The user's functions run in the middle of a call. So a call holds a lock, and the filter takes
    its outcome only once the last of them has returned.
    """

    cdef Lock lock

    def __cinit__(self):
        self.lock = Lock()

    def predict(self, *, Q=None, **arguments):
        """Move the estimate one step on, through f.

        `Q` holds for this call only. Other keywords reach f and F; they do not scale Q.
        """
        Q = floats(Q, "Q")
        cdef Linearizer linearizer = enter(self)
        try:
            if arguments:
                route(arguments, linearizer.f, None)
            load_and_step(self, linearizer, True, Q, False, None, None, None)
        finally:
            leave(self)

    def update(self, z, *, h=None, H=None, R=None, reading_angles=None, **arguments):
        """Take in a measurement. NaN, None, a mask or ``pandas.NA`` marks a missing component.

        Keywords hold for this call only. `h`, a function or a matrix, is another sensor: it has
        only the Jacobian `H` and the `reading_angles` that come with it. Other keywords reach h
        and H.
        """
        if not (is_clean(z) and R is None):
            z, R = floats(z, "z"), floats(R, "R")
        cdef Linearizer linearizer = enter(self)
        try:
            linearizer.choose(h, H)
            if arguments:
                route(arguments, None, linearizer.h)
            load_and_step(self, linearizer, False, None, True, z, R, reading_angles)
        finally:
            leave(self)

    def step(self, z, *, Q=None, h=None, H=None, R=None, reading_angles=None, **arguments):
        """`predict`, then `update`, with the keywords of both. Returns the new x.

        Each of f, F, h and H gets those of the other keywords that it takes.
        """
        if not (is_clean(z) and Q is None and R is None):
            z, Q, R = floats(z, "z"), floats(Q, "Q"), floats(R, "R")
        cdef Linearizer linearizer = enter(self)
        try:
            linearizer.choose(h, H)
            if arguments:
                route(arguments, linearizer.f, linearizer.h)
            load_and_step(self, linearizer, True, Q, True, z, R, reading_angles)
            return snapshot(self.snapshots, linearizer.estimate, self.filter.n)
        finally:
            leave(self)

    def forecast(self, steps, *, u=None, Q=None, **arguments):
        """The next steps with no measurements, as a series Result; the filter is unchanged.

        `u` and `Q` have one entry for each step. Other keywords go to every step, as in `step`.
        """
        from kalmite._nonlinear.series import Run, future

        with cython.critical_section(self):
            start = save_estimate(self.source, ready(self))
            points = (<Linearizer>self.source).reach, (<Linearizer>self.source).excess
            ahead = Run(self.model, arguments, points)
        return future(ahead, start, steps, u, Q)

    cdef int assign(self, name, value) except -1:
        if name in ("f", "h", "state_angles", "reading_angles"):
            raise AttributeError(
                f"a filter has no {name} to set: make a filter from kf.model.replace({name}=...)"
            )
        if name not in ("x", "P"):
            return OnlineFilter.assign(self, name, value)
        value = floats(value, name)
        enter(self)
        try:
            return OnlineFilter.assign(self, name, value)
        finally:
            leave(self)

    cdef int restart(self, OnlineFilter new) except -1:
        lock(self)
        self.adopt(new)
        unlock(self.lock)
        return 0


cdef class ExtendedKalmanFilter(NonlinearFilter):
    """A Kalman filter on the tangents of a nonlinear model at its own estimates.

    Parameters
    ----------
    model : NonlinearModel
    x0, P0 : optional
        The state before the first predict and its variance, in place of the model's.
    gate : float or Gate, optional
        As for `KalmanFilter`.

    Examples
    --------
    >>> import kalmite as km
    >>> def square(x):
    ...     return x**2
    >>> kf = km.ExtendedKalmanFilter(km.NonlinearModel(1, square, Q=0, R=0.01, x0=3, P0=1))
    >>> kf.step(9.6).round(3)
    array([3.1])
    """

    def __init__(self, model, x0=None, P0=None, gate=None, noise=None):
        refuse_noise(noise)
        linear = require_nonlinear(model)._linear
        self.restart(started(model, linear, Linearizer(model), x0, P0, gate, None))

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        model = require_nonlinear(saved["model"])
        self.restart(restored(saved, model._linear, Linearizer(model)))


cdef class UnscentedKalmanFilter(NonlinearFilter):
    """A Kalman filter that passes sigma points through a nonlinear model. It needs no Jacobians.

    Parameters
    ----------
    model : NonlinearModel
    x0, P0 : optional
        The state before the first predict and its variance, in place of the model's.
    gate : float or Gate, optional
        As for `KalmanFilter`.
    alpha, beta, kappa : float
        The scaled sigma points lie ``alpha * sqrt(n + kappa)`` deviations from x. The defaults
        give no point a negative weight.

    Examples
    --------
    >>> import kalmite as km
    >>> def square(x):
    ...     return x**2
    >>> kf = km.UnscentedKalmanFilter(km.NonlinearModel(square, 1, Q=0, R=1, x0=3, P0=4))
    >>> kf.predict()
    >>> kf.x, kf.P
    (array([13.]), array([[176.]]))
    """

    cdef readonly double alpha, beta, kappa

    def __init__(self, model, x0=None, P0=None, gate=None, noise=None, *, alpha=1.0, beta=2.0,
                 kappa=0.0):
        refuse_noise(noise)
        linear = require_nonlinear(model)._linear
        self.set_points(started(model, linear, Linearizer(model), x0, P0, gate, None), alpha, beta,
                        kappa)

    def __reduce__(self):
        make, arguments, state = OnlineFilter.__reduce__(self)
        state.update(alpha=self.alpha, beta=self.beta, kappa=self.kappa)
        return make, arguments, state

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        model = require_nonlinear(saved["model"])
        self.set_points(restored(saved, model._linear, Linearizer(model)), saved["alpha"],
                        saved["beta"], saved["kappa"])

    cdef int set_points(self, OnlineFilter new, alpha, beta, kappa) except -1:
        """`restart` with these sigma points."""
        cdef double a, b, k
        as_number(alpha, "alpha", &a)
        as_number(beta, "beta", &b)
        as_number(kappa, "kappa", &k)
        if not 1e-8 <= a <= 1e8:
            raise ValueError(f"alpha must be positive, from 1e-8 to 1e8, got {a}")
        if not new.filter.n + k > 0.0:
            raise ValueError(f"kappa must be greater than -n, which is {-new.filter.n}, got {k}")
        (<Linearizer>new.source).reach = a * sqrt(new.filter.n + k)
        (<Linearizer>new.source).excess = b - a * a
        self.restart(new)
        self.alpha, self.beta, self.kappa = a, b, k
        return 0


cdef inline int lock(NonlinearFilter kf) except -1:
    return acquire(kf.lock, "a model's function may read its filter, but not step or change it")


cdef inline Linearizer enter(NonlinearFilter kf):
    ready(kf)
    lock(kf)
    if kf.lock.abandoned:
        kf.lock.abandoned = False
        forget_arguments(<Linearizer>kf.source)
    return <Linearizer>kf.source


cdef inline void leave(NonlinearFilter kf) noexcept:
    forget_arguments(<Linearizer>kf.source)
    unlock(kf.lock)


cdef inline void forget_arguments(Linearizer linearizer) noexcept:
    linearizer.f.forget_arguments()
    linearizer.h.forget_arguments()


cdef int load_and_step(NonlinearFilter kf, Linearizer source, bint predict, Q, bint update, z, R,
                       angles) except -1:
    """Check the shapes of arguments that `floats` has made, load them, step and correct."""
    cdef Arguments given
    cdef const double *values = source.describe_update(z, R, angles, &given) if update else NULL
    given.moves = Q is not None
    as_covariance(Q, "Q", kf.filter.n, -1, &given.Q)
    if update and kf.filter.gate:
        source.sensor_number = number_of(source.h, source.model_h)
    source.linearize(kf.filter, &given, 0, predict, values)
    with cython.critical_section(kf):
        take_step(kf, source, update)
        source.correct(kf.filter)
    return 0


cdef uint64_t number_of(Function h, model_h) except? 0:
    """The number by which the gate knows a sensor. It outlasts a pickle, and a lambda made anew."""
    target = h.callee.target
    if not h.callee.is_function or target is model_h:
        return h.callee.is_function
    target = getattr(target, "func", target)
    name = getattr(target, "__qualname__", None) or type(target).__qualname__
    line = getattr(getattr(target, "__code__", None), "co_firstlineno", 0)
    return 2 + crc32(f"{name} {line}".encode())
