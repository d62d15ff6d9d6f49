"""The Kalman filter that takes one reading at a time."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_GenericSetAttr
from libc.math cimport NAN, log

from kalmite._core.diagnostics cimport explain, log_density
from kalmite._core.dynamics cimport Change, Dynamics
from kalmite._core.engine cimport Engine, attempt, commit
from kalmite._core.guard cimport Guard, guard_for
from kalmite._core.inputs cimport (
    Entry, as_covariance, as_reading, as_vector, check, data_of, floats, frozen, is_clean, left_out,
    new_array,
)
from kalmite._core.sensor cimport Sensor, take
from kalmite._core.snapshots cimport snapshot
from kalmite._core.table cimport OK, Motion, Status

from kalmite import _storage
from kalmite._model import require_model

cnp.import_array()


cdef class KalmanFilter:
    """A Kalman filter that takes one reading at a time.

    Parameters
    ----------
    model : Model
    x0, P0 : optional
        The state before the first predict and its variance, in place of the model's.
    gate : float, optional
        Reject readings outside this probability, such as 0.999. After a real jump, the filter
        takes the third rejected reading in a row if they agree, and else the sixth.
    noise : StudentT, optional
        Heavy-tailed reading noise, in place of Gaussian.

    Examples
    --------
    >>> import kalmite as km
    >>> kf = km.KalmanFilter(km.Model.constant_velocity(q=0.1, r=4.0))
    >>> for z in [10.0, 12.0, None, 16.0]:
    ...     x = kf.step(z)
    >>> x.round(3)
    array([16.,  2.])
    """

    cdef readonly object model
    cdef Engine engine
    cdef Dynamics dynamics  # the model's
    cdef Dynamics varied  # for predicts with arguments; None until there is one
    cdef Sensor sensor  # for the next update
    cdef Sensor last  # holds the last update's reading, for its diagnostics
    cdef Guard guard  # None without a gate or heavy tails
    cdef bint updated
    cdef double last_nis
    cdef int last_scored
    cdef tuple explained  # K, y and S of the last update, once someone has asked
    cdef list snapshots
    cdef object __weakref__

    def __init__(self, model, x0=None, P0=None, gate=None, noise=None):
        cdef Dynamics dynamics = require_model(model)._dynamics
        cdef Sensor sensor = model._sensor
        cdef Engine engine = Engine(dynamics.n)
        x0, P0 = model._start(x0, P0)
        engine.start(x0, P0)
        guard = guard_for(gate, noise, engine, sensor)
        first, second = sensor.variation(), sensor.variation()
        with cython.critical_section(self):
            self.snapshots = [None, None]
            self.model, self.dynamics, self.varied = model, dynamics, None
            self.sensor, self.last, self.updated, self.explained = first, second, False, None
            self.engine, self.guard = engine, guard

    def predict(self, u=None, *, dt=None, F=None, Q=None, B=None):
        """Move the estimate one step on: ``x = F x + B u``, ``P = F P F' + Q``.

        `dt` needs a model that knows its dynamics in time. Keywords hold for this call only.
        """
        if not (u is None and dt is None and F is None and Q is None and B is None):
            u, dt = floats(u, "u"), floats(dt, "dt")
            F, Q, B = floats(F, "F"), floats(Q, "Q"), floats(B, "B")
        with cython.critical_section(self):
            advance(self, motion_for(self, u, dt, F, Q, B), False)

    def update(self, z, *, H=None, R=None):
        """Take in a reading. NaN, None, a masked entry or ``pandas.NA`` marks a missing component.

        `H` and `R` hold for this call only, and may belong to a sensor of another size.
        """
        if not (is_clean(z) and H is None and R is None):
            z, H, R = floats(z, "z"), floats(H, "H"), floats(R, "R")
        with cython.critical_section(self):
            read(self, z, H, R)
            advance(self, NULL, True)

    def step(self, z, u=None, *, dt=None, F=None, Q=None, B=None, H=None, R=None):
        """`predict`, then `update`, with the arguments of both. Returns the new x."""
        if not is_clean(z):
            z = floats(z, "z")
        if not (u is None and dt is None and F is None and Q is None and B is None):
            u, dt = floats(u, "u"), floats(dt, "dt")
            F, Q, B = floats(F, "F"), floats(Q, "Q"), floats(B, "B")
        if not (H is None and R is None):
            H, R = floats(H, "H"), floats(R, "R")
        with cython.critical_section(self):
            read(self, z, H, R)
            advance(self, motion_for(self, u, dt, F, Q, B), True)
            return snapshot(self.snapshots, self.engine.now.x, self.engine.n)

    def forecast(self, steps, *, u=None, t=None, H=None):
        """The next steps with no readings, as a series Result; the filter is unchanged."""
        from kalmite._series import forecast

        with cython.critical_section(self):
            model, saved, fresh = self.model, ready(self).save(self.engine.now), self.engine.fresh
        return forecast(model, saved, fresh, steps, u, t, H)

    @property
    def x(self):
        """The estimate, (n,). Assign a whole new value to change it."""
        cdef int i
        with cython.critical_section(self):
            x = new_array(1, ready(self).n, 0)
            for i in range(self.engine.n):
                data_of(x)[i] = self.engine.now.x[i]
        return frozen(x)

    @x.setter
    def x(self, value):
        cdef Entry x
        value = floats(NAN if value is None else value, "x")
        with cython.critical_section(self):
            as_vector(value, "x", ready(self).n, -1, &x)
            check(self.engine.set_x(x.data), "x")
            if self.guard is not None:
                self.guard.interrupt()

    @property
    def P(self):
        """The estimate's covariance, (n, n), with ``inf`` for states that are still unknown."""
        with cython.critical_section(self):
            P = new_array(2, ready(self).n, self.engine.n)
            self.engine.read_P(self.engine.now, data_of(P))
        return frozen(P)

    @P.setter
    def P(self, value):
        cdef Entry P
        value = floats(NAN if value is None else value, "P")
        with cython.critical_section(self):
            as_covariance(value, "P", ready(self).n, -1, &P)
            check(self.engine.set_P(P), "P")
            if self.guard is not None:
                self.guard.interrupt()

    @property
    def K(self):
        """The last update's gain, (n, m), with zeros for missing components."""
        return explanation(self)[0]

    @property
    def y(self):
        """The last update's innovation ``z - H x``, (m,), with NaN for missing components."""
        return explanation(self)[1]

    @property
    def S(self):
        """The covariance of `y`, (m, m), with NaN for missing components."""
        return explanation(self)[2]

    @property
    def nis(self):
        """The last update's normalised innovation squared, ``y' S^-1 y``."""
        with cython.critical_section(self):
            return self.last_nis if self.updated else None

    @property
    def log_likelihood(self):
        """The log of the last reading's density, given those before it; 0 if it was rejected."""
        cdef int i
        cdef double logs = 0.0
        with cython.critical_section(self):
            if not self.updated:
                return None
            if self.guard is not None and not self.guard.gaussian:
                return self.guard.log_likelihood
            for i in range(self.last.readings.m):
                logs += log(self.last.readings.s[i])
            return log_density(self.last_nis, logs, self.last_scored)

    @property
    def rejected(self):
        """Whether the gate kept the last reading out. Its y, S and nis show why, and K is zero."""
        with cython.critical_section(self):
            return was_rejected(self) if self.updated else None

    @property
    def rejections(self):
        """How many readings the gate has rejected so far from the sensor of the last update."""
        with cython.critical_section(self):
            return 0 if self.guard is None else self.guard.rejections

    @property
    def gate(self):
        """The gate's probability, or None."""
        with cython.critical_section(self):
            return None if self.guard is None else self.guard.gate

    @property
    def noise(self):
        """The `StudentT` of the readings, or None if they are Gaussian."""
        with cython.critical_section(self):
            return None if self.guard is None else self.guard.noise

    def __setattr__(self, name, value):
        if name in ("F", "Q", "B", "H", "R", "dt"):
            raise AttributeError(
                f"a filter has no {name} to set: pass {name}= for one step, or make a filter from "
                f"another model, as in KalmanFilter(kf.model.replace(R=4.0), kf.x, kf.P)"
            )
        PyObject_GenericSetAttr(self, name, value)

    def __repr__(self):
        return f"<{type(self).__name__} with x={self.x.tolist()}>"

    def copy(self):
        """An independent filter that continues exactly as this one would."""
        make, arguments, state = self.__reduce__()
        other = make(*arguments)
        other.__setstate__(state)
        return other

    def __reduce__(self):
        last = None
        with cython.critical_section(self):
            now, fresh = ready(self).save(self.engine.now), self.engine.fresh
            guard = None if self.guard is None else self.guard.save(self.engine)
            if self.updated:
                H, R = self.last.matrices()
                last = {
                    "prior": self.engine.save(self.engine.prior),
                    "z": [self.last.z[i] for i in range(self.last.readings.m)],
                    "H": H,
                    "R": R,
                    "s": [self.last.readings.s[i] for i in range(self.last.readings.m)],
                    "nis": self.last_nis,
                    "scored": self.last_scored,
                }
        return _storage.pack(self, model=self.model, now=now, fresh=fresh, last=last, guard=guard)

    def __setstate__(self, state):
        cdef int i
        cdef Entry s
        saved = _storage.unpack(self, state)
        cdef KalmanFilter new = KalmanFilter(saved["model"], None, 0.0)
        new.engine.load(_storage.fields(saved["now"]), new.engine.now)
        new.engine.fresh = saved["fresh"] and new.engine.now.factored
        if saved["guard"] is not None:
            guard = _storage.fields(saved["guard"])
            new.guard = guard_for(guard["gate"], guard["noise"], new.engine, new.model._sensor)
            if new.guard is not None:
                new.guard.load(new.engine, guard)
        if saved["last"] is not None:
            last = _storage.fields(saved["last"])
            new.engine.load(_storage.fields(last["prior"]), new.engine.prior)
            read(new, floats(last["z"], "z"), floats(last["H"], "H"), floats(last["R"], "R"))
            variances = floats(last["s"] or NAN, "s")
            as_vector(variances, "s", new.sensor.readings.m, -1, &s)
            for i in range(s.size):
                new.sensor.readings.s[i] = s.data[i]
            new.sensor, new.last, new.updated = new.last, new.sensor, True
            new.last_nis, new.last_scored = last["nis"], last["scored"]
        with cython.critical_section(self):
            self.snapshots = new.snapshots
            self.model, self.dynamics, self.varied = new.model, new.dynamics, None
            self.sensor, self.last, self.explained = new.sensor, new.last, None
            self.last_nis, self.last_scored = new.last_nis, new.last_scored
            self.engine, self.guard, self.updated = new.engine, new.guard, new.updated


# No Python code runs in the helpers below until they fail, so another thread never meets a step
# that is half made. That is why the methods convert every argument first.

cdef inline Engine ready(KalmanFilter kf):
    if kf.engine is None:
        raise ValueError("this filter has no model: KalmanFilter.__init__ was never called")
    return kf.engine


cdef inline const Motion *motion_for(KalmanFilter kf, u, dt, F, Q, B) except NULL:
    cdef Change change
    if kf.engine is None:
        ready(kf)
    if u is None and dt is None and F is None and Q is None and B is None:
        if not kf.dynamics.controls:
            return &kf.dynamics.motion
    if kf.varied is None:
        kf.varied = kf.dynamics.variation()
    kf.varied.describe(dt, F, Q, B, u, -1, &change)
    cdef Status status = kf.varied.vary(&change, 0)
    check(status, kf.varied.culprit)
    return &kf.varied.motion


cdef inline int read(KalmanFilter kf, z, H, R) except -1:
    """Put a reading into the spare sensor."""
    cdef Entry H_entry = left_out()
    cdef Entry R_entry = left_out()
    if kf.engine is None:
        ready(kf)
    cdef int m = kf.sensor.m
    if not (H is None and R is None):
        m = kf.sensor.describe(H, R, -1, &H_entry, &R_entry)
    if kf.guard is not None:
        kf.guard.reserve(kf.sensor, m)
    cdef Status status = take(kf.sensor, m, H_entry, R_entry, as_reading(z, m))
    return check(status, kf.sensor.culprit)


cdef inline int advance(KalmanFilter kf, const Motion *motion, bint update) except -1:
    cdef Status status
    if kf.guard is None:
        check(attempt(kf.engine, motion, &kf.sensor.readings if update else NULL), NULL)
        commit(kf.engine)
    else:
        status = kf.guard.advance(kf.engine, motion, kf.sensor if update else None)
        if status != OK:
            kf.guard.fail(status, "")
    if update:
        kf.sensor, kf.last = kf.last, kf.sensor
        kf.last_nis, kf.last_scored = kf.engine.step.nis, kf.engine.step.scored
        kf.updated = True
        if kf.explained is not None:
            kf.explained = None
    return 0


cdef inline bint was_rejected(KalmanFilter kf) noexcept:
    return kf.guard is not None and kf.guard.rejected


cdef tuple explanation(KalmanFilter kf):
    cdef int m
    with cython.critical_section(kf):
        if not kf.updated:
            return None, None, None
        if kf.explained is None:
            m = kf.last.readings.m
            K, y, S = new_array(2, kf.engine.n, m), new_array(1, m, 0), new_array(2, m, m)
            work = new_array(2, m, kf.engine.stride)
            explain(kf.engine, kf.engine.prior, kf.last, data_of(work), data_of(K), data_of(y),
                    data_of(S))
            if was_rejected(kf):
                cnp.PyArray_FILLWBYTE(K, 0)
            kf.explained = frozen(K), frozen(y), frozen(S)
        return kf.explained
