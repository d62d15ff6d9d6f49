"""The extended and unscented Kalman filters."""

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport uint64_t

from kalmite._base.inputs cimport Entry, as_covariance, as_number, floats, is_clean
from kalmite._base.lock cimport Lock, acquire, release
from kalmite._base.snapshots cimport snapshot
from kalmite._engine.engine cimport Engine
from kalmite._isa.table cimport Transition
from kalmite._nonlinear.function cimport Function, route
from kalmite._nonlinear.linearize cimport Linearizer
from kalmite._online.base cimport OnlineFilter, advance, ready, restored, started
from kalmite._robust.gate cimport GatedUpdate

from zlib import crc32

from kalmite import _storage
from kalmite._nonlinear.model import refuse_noise, require_nonlinear

cnp.import_array()


cdef class NonlinearFilter(OnlineFilter):
    """What the extended and unscented filters share: all but how their `Linearizer` is set up.

    The user's functions run in the middle of a call. So a call holds a lock, and the filter takes
    its outcome only once the last of them has returned.
    """

    cdef Linearizer linearizer
    cdef Engine ahead  # where `step` works
    cdef Lock lock

    def __cinit__(self):
        self.lock = Lock()

    def predict(self, *, Q=None, **arguments):
        """Move the estimate one step on, through f.

        `Q` holds for this call only. Other keywords reach f and F; they do not scale Q.
        """
        cdef const Transition *transition
        Q = floats(Q, "Q")
        cdef Linearizer linearizer = enter(self)
        try:
            if arguments:
                route(arguments, linearizer.f, None)
            transition = linearizer.transition(self.engine, covariance_entry(Q, self.engine.n))
            with cython.critical_section(self):
                linearizer.predict(self.engine, transition)
        finally:
            leave(self)

    def update(self, z, *, h=None, H=None, R=None, reading_angles=None, **arguments):
        """Take in a reading. NaN, None, a masked entry or ``pandas.NA`` marks a missing component.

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
            linearizer.measure(z, R, reading_angles, self.engine.now.x)
            conclude(self, self.engine)
        finally:
            leave(self)

    def step(self, z, *, Q=None, h=None, H=None, R=None, reading_angles=None, **arguments):
        """`predict`, then `update`, with the keywords of both. Returns the new x.

        Each of f, F, h and H gets those of the other keywords that it takes.
        """
        cdef Engine ahead
        if not (is_clean(z) and Q is None and R is None):
            z, Q, R = floats(z, "z"), floats(Q, "Q"), floats(R, "R")
        cdef Linearizer linearizer = enter(self)
        try:
            linearizer.choose(h, H)
            if arguments:
                route(arguments, linearizer.f, linearizer.h)
            linearizer.measure(z, R, reading_angles, self.engine.now.x)
            ahead = self.ahead
            ahead.copy_belief(self.engine.now, ahead.now)
            linearizer.predict(ahead, linearizer.transition(ahead, covariance_entry(Q, ahead.n)))
            conclude(self, ahead)
            return snapshot(self.snapshots, ahead.now.x, ahead.n)
        finally:
            leave(self)

    def forecast(self, steps, *, u=None, Q=None, **arguments):
        """The next steps with no readings, as a series Result; the filter is unchanged.

        `u` and `Q` have one entry for each step. Other keywords go to every step, as in `step`.
        """
        from kalmite._nonlinear.series import Run, future

        with cython.critical_section(self):
            start = ready(self).save(self.engine.now)
            run = Run(self.model, arguments, (self.linearizer.reach, self.linearizer.excess))
        return future(run, start, steps, u, Q)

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

    cdef int restart(self, OnlineFilter new, Linearizer linearizer) except -1:
        cdef Engine ahead = Engine(new.engine.n)
        lock(self)
        with cython.critical_section(self):
            linearizer, self.linearizer, self.ahead = self.linearizer, linearizer, ahead
            self.adopt(new)
        release(self.lock)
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
        self.restart(started(model, require_nonlinear(model)._linear, x0, P0, gate, None),
                     Linearizer(model))

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        model = require_nonlinear(saved["model"])
        self.restart(restored(saved, model._linear), Linearizer(model))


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
        self.spread(started(model, require_nonlinear(model)._linear, x0, P0, gate, None), alpha,
                    beta, kappa)

    def __reduce__(self):
        make, arguments, state = OnlineFilter.__reduce__(self)
        state.update(alpha=self.alpha, beta=self.beta, kappa=self.kappa)
        return make, arguments, state

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        self.spread(restored(saved, require_nonlinear(saved["model"])._linear), saved["alpha"],
                    saved["beta"], saved["kappa"])

    cdef int spread(self, OnlineFilter new, alpha, beta, kappa) except -1:
        """`restart` with these sigma points."""
        cdef double a, b, k
        as_number(alpha, "alpha", &a)
        as_number(beta, "beta", &b)
        as_number(kappa, "kappa", &k)
        if not 1e-8 <= a <= 1e8:
            raise ValueError(f"alpha must be positive, from 1e-8 to 1e8, got {a}")
        if not new.engine.n + k > 0.0:
            raise ValueError(f"kappa must be greater than -n, which is {-new.engine.n}, got {k}")
        self.restart(new, Linearizer(new.model, a * sqrt(new.engine.n + k), b - a * a))
        self.alpha, self.beta, self.kappa = a, b, k
        return 0


cdef inline int lock(NonlinearFilter kf) except -1:
    return acquire(kf.lock, "a model's function may read its filter, but not step or change it")


cdef inline Linearizer enter(NonlinearFilter kf):
    ready(kf)
    lock(kf)
    if kf.lock.abandoned:
        kf.lock.abandoned = False
        forget_arguments(kf.linearizer)
    return kf.linearizer


cdef inline void leave(NonlinearFilter kf) noexcept:
    forget_arguments(kf.linearizer)
    release(kf.lock)


cdef inline void forget_arguments(Linearizer linearizer) noexcept:
    linearizer.f.forget_arguments()
    linearizer.h.forget_arguments()


cdef inline Entry covariance_entry(Q, int n) except *:
    cdef Entry entry
    as_covariance(Q, "Q", n, -1, &entry)
    return entry


cdef int conclude(NonlinearFilter kf, Engine engine) except -1:
    """Update an engine with the reading that the linearizer expects, and make it the filter's."""
    cdef Linearizer linearizer = kf.linearizer
    linearizer.observe(kf, engine)
    if kf.robust is not None:
        (<GatedUpdate?>kf.robust).tag = tag_of(linearizer.h, linearizer.model_h)
    with cython.critical_section(kf):
        advance(kf, engine, NULL, True)
        linearizer.wrap_state(engine)
        if engine is not kf.engine:
            kf.engine, kf.ahead = engine, kf.engine
    return 0


cdef uint64_t tag_of(Function h, model_h) except? 0:
    """The number by which the gate knows a sensor. It outlasts a pickle, and a lambda made anew."""
    target = h.callee.target
    if not h.callee.is_function or target is model_h:
        return h.callee.is_function
    target = getattr(target, "func", target)
    name = getattr(target, "__qualname__", None) or type(target).__qualname__
    line = getattr(getattr(target, "__code__", None), "co_firstlineno", 0)
    return 2 + crc32(f"{name} {line}".encode())
