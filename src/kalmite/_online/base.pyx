"""What the linear, extended and unscented filters share: the state, diagnostics and pickles."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_GenericSetAttr
from libc.math cimport NAN, log

from kalmite._base.inputs cimport as_covariance, as_vector, data_of, floats, frozen, new_array
from kalmite._engine.diagnostics cimport innovation, innovation_covariance, joint_gain, log_density
from kalmite._robust.update cimport robust_update_for

import copy

from kalmite import _storage

cnp.import_array()

cdef enum:
    GAIN, INNOVATION, COVARIANCE


cdef class OnlineFilter:
    """A filter that takes one reading at a time. Subclasses say how it predicts and updates."""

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
            if self.robust is not None:
                self.robust.interrupt()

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
            if self.robust is not None:
                self.robust.interrupt()

    @property
    def K(self):
        """The last update's gain, (n, m), with zeros for missing components."""
        return explained(self, GAIN)

    @property
    def y(self):
        """The last update's innovation, z less its prediction, (m,), with NaN where missing."""
        return explained(self, INNOVATION)

    @property
    def S(self):
        """The covariance of `y`, (m, m), with NaN for missing components."""
        return explained(self, COVARIANCE)

    @property
    def nis(self):
        """The last update's normalised innovation squared, ``y' S^-1 y``."""
        with cython.critical_section(self):
            return self.last_nis if self.updated else None

    @property
    def log_likelihood(self):
        """The log of the last reading's density, given those before it.

        A rejected reading scores the density at the edge of the gate.
        """
        cdef int i
        cdef double logs
        with cython.critical_section(self):
            if not self.updated:
                return None
            if self.robust is not None and not self.robust.gaussian:
                return self.robust.log_likelihood
            logs = self.last_excess
            for i in range(self.last.components.m):
                logs += log(self.last.components.s[i])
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
            return 0 if self.robust is None else self.robust.rejections

    @property
    def gate(self):
        """The gate as it was given: a probability, a `Gate` or None."""
        with cython.critical_section(self):
            return None if self.robust is None else self.robust.gate

    @property
    def noise(self):
        """The `StudentT` of the readings, or None if they are Gaussian."""
        with cython.critical_section(self):
            return None if self.robust is None else self.robust.noise

    def __setattr__(self, name, value):
        self.assign(name, value)

    def __repr__(self):
        return f"<{type(self).__name__} with x={self.x.tolist()}>"

    def copy(self):
        """An independent filter that continues exactly as this one would."""
        return copy.copy(self)

    def __reduce__(self):
        last = None
        with cython.critical_section(self):
            now, fresh = ready(self).save(self.engine.now), self.engine.fresh
            robust = None if self.robust is None else self.robust.save(self.engine)
            if self.updated:
                H, R = self.last.matrices()
                last = {
                    "prior": self.engine.save(self.engine.prior),
                    "z": [self.last.z[i] for i in range(self.last.components.m)],
                    "H": H,
                    "R": R,
                    "s": [self.last.components.s[i] for i in range(self.last.components.m)],
                    "nis": self.last_nis,
                    "scored": self.last_scored,
                    "log_excess": self.last_excess,
                }
        return _storage.pack(self, model=self.model, now=now, fresh=fresh, last=last, guard=robust)

    cdef int assign(self, name, value) except -1:
        if name in ("F", "Q", "B", "H", "R", "dt"):
            raise AttributeError(
                f"a filter has no {name} to set: pass {name}= for one step, or make a filter from "
                f"another model, as in {type(self).__name__}(kf.model.replace(R=4.0), kf.x, kf.P)"
            )
        return PyObject_GenericSetAttr(self, name, value)

    cdef int adopt(self, OnlineFilter new) except -1:
        """Take over the whole state of a filter that nobody else holds."""
        with cython.critical_section(self):
            # Dropping the old model may run Python code, which must not meet half of each state.
            old = self.model, self.robust, self.snapshots, self.explanations
            self.snapshots, self.explanations = [None, None], None
            self.model, self.dynamics, self.varied = new.model, new.dynamics, None
            self.sensor, self.last = new.sensor, new.last
            self.last_nis, self.last_scored = new.last_nis, new.last_scored
            self.last_excess = new.last_excess
            self.engine, self.robust, self.updated = new.engine, new.robust, new.updated
        del old
        return 0


cdef OnlineFilter started(model, linear, x0, P0, gate, noise):
    """The state before the first step, to `adopt`. `linear` is the `Model` with the matrices."""
    cdef OnlineFilter new = OnlineFilter.__new__(OnlineFilter)
    cdef Sensor sensor = linear._sensor
    new.model, new.dynamics = model, linear._dynamics
    new.engine = Engine(new.dynamics.n)
    new.engine.step.weights = sensor.components.weights
    if model is linear:  # the rounding errors in a numerical H would pass for a share in Q
        new.engine.step.Q = new.dynamics.transition.Q
    x0, P0 = linear._start(x0, P0)
    new.engine.start(x0, P0)
    new.robust = robust_update_for(gate, noise, new.engine, sensor)
    new.sensor, new.last = sensor.variation(), sensor.variation()
    return new


cdef OnlineFilter restored(saved, linear):
    """The state that `__reduce__` saved, to `adopt`."""
    try:
        return loaded(saved, linear)
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # a field of the wrong kind may fail in any way
        raise ValueError(f"the pickled state is damaged: {error}") from None


cdef OnlineFilter loaded(saved, linear):
    cdef int i
    cdef Entry s
    cdef OnlineFilter new = started(saved["model"], linear, None, 0.0, None, None)
    new.engine.load(_storage.fields(saved["now"]), new.engine.now)
    new.engine.fresh = saved["fresh"] and new.engine.now.factored
    if saved["guard"] is not None:
        robust = _storage.fields(saved["guard"])
        new.robust = robust_update_for(robust["gate"], robust["noise"], new.engine, linear._sensor)
        if new.robust is not None:
            new.robust.load(new.engine, robust)
    if saved["last"] is not None:
        last = _storage.fields(saved["last"])
        new.engine.load(_storage.fields(last["prior"]), new.engine.prior)
        read(new, floats(last["z"], "z"), floats(last["H"], "H"), floats(last["R"], "R"))
        variances = floats(last["s"] or NAN, "s")
        as_vector(variances, "s", new.sensor.components.m, -1, &s)
        for i in range(s.size):
            new.sensor.components.s[i] = s.data[i]
        new.sensor, new.last, new.updated = new.last, new.sensor, True
        new.last_nis, new.last_scored = last["nis"], last["scored"]
        new.last_excess = last.get("log_excess", 0.0)  # which format 1 lacks
    return new


cdef void settle_alarm(OnlineFilter kf) noexcept:
    """Keep stale numbers from choosing the path that works K out, so that a copy's K is the same.

    A prior's lowest variances are not kept up. Nor is the risk of a reading with heavy tails, so
    for that one zeros raise the alarm.
    """
    cdef int i
    cdef bint plain = kf.robust is None or kf.robust.noise is None
    for i in range(0 if kf.engine.prior.factored else kf.engine.n):
        kf.engine.prior.lowest[i] = kf.engine.prior.P[i * kf.engine.stride + i] if plain else 0.0


cdef object explained(OnlineFilter kf, int which):
    """K, y or S of the last update, worked out when it is first asked for."""
    cdef int n, m
    with cython.critical_section(kf):
        if not kf.updated:
            return None
        if kf.explanations is None:
            kf.explanations = [None, None, None]
        if kf.explanations[which] is not None:
            return kf.explanations[which]
        n, m = kf.engine.n, kf.last.components.m
        if which == INNOVATION:
            found = new_array(1, m, 0)
            innovation(kf.engine.prior, kf.last, data_of(found))
        elif which == COVARIANCE:
            found, work = new_array(2, m, m), new_array(2, m, 2 * n)
            innovation_covariance(kf.engine.prior, kf.last, data_of(work), data_of(found))
        else:
            found, work = new_array(2, n, m), new_array(2, m, kf.engine.stride)
            settle_alarm(kf)
            joint_gain(kf.engine, kf.engine.prior, kf.last, data_of(work), data_of(found))
            if was_rejected(kf):
                cnp.PyArray_FILLWBYTE(found, 0)
        kf.explanations[which] = frozen(found)
        return found
