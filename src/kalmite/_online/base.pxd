from kalmite._base.inputs cimport Entry, as_measurement, check, left_out
from kalmite._engine.dynamics cimport Dynamics
from kalmite._engine.engine cimport Engine, attempt, commit
from kalmite._engine.sensor cimport Sensor, take
from kalmite._isa.table cimport OK, Status, Transition
from kalmite._robust.update cimport RobustUpdate


cdef class OnlineFilter:
    cdef readonly object model
    cdef Engine engine
    cdef Dynamics dynamics  # the model's
    cdef Dynamics varied  # for predicts with arguments; None until there is one
    cdef Sensor sensor  # for the next update
    cdef Sensor last  # holds the last update's reading, for its diagnostics
    cdef RobustUpdate robust  # None without a gate or heavy tails
    cdef bint updated
    cdef double last_nis, last_excess
    cdef int last_scored
    cdef list explanations  # K, y and S of the last update, once someone has asked
    cdef list snapshots
    cdef object __weakref__

    cdef int assign(self, name, value) except -1
    cdef int adopt(self, OnlineFilter new) except -1


cdef OnlineFilter started(model, linear, x0, P0, gate, noise)
cdef OnlineFilter restored(saved, linear)


cdef inline Engine ready(OnlineFilter kf):
    if kf.engine is None:
        raise ValueError(f"this filter has no model: {type(kf).__name__}.__init__ was never called")
    return kf.engine


cdef inline int hold(OnlineFilter kf, int m, Entry H, Entry R, const double *z) except -1:
    """Put a reading into the spare sensor, which has room for it."""
    if kf.robust is not None:
        kf.robust.reserve(kf.sensor, m)
    cdef Status status = take(kf.sensor, m, H, R, z)
    return check(status, kf.sensor.culprit)


cdef inline int read(OnlineFilter kf, z, H, R) except -1:
    """`hold`, for arguments that `floats` has made."""
    cdef Entry H_entry = left_out()
    cdef Entry R_entry = left_out()
    if kf.engine is None:
        ready(kf)
    cdef int m = kf.sensor.m
    if not (H is None and R is None):
        m = kf.sensor.describe(H, R, -1, &H_entry, &R_entry)
    return hold(kf, m, H_entry, R_entry, as_measurement(z, m))


cdef inline int advance(OnlineFilter kf, Engine engine, const Transition *transition,
                        bint update) except -1:
    """Predict unless `transition` is NULL, and take in the spare sensor's reading if `update`."""
    cdef Status status
    if kf.robust is None:
        check(attempt(engine, transition, &kf.sensor.components if update else NULL), NULL)
        commit(engine)
    else:
        status = kf.robust.advance(engine, transition, kf.sensor if update else None)
        if status != OK:
            kf.robust.fail(status, "")
    if update:
        kf.sensor, kf.last = kf.last, kf.sensor
        kf.last_nis, kf.last_scored = engine.step.nis, engine.step.scored
        kf.last_excess, kf.updated = engine.step.log_excess, True
        if kf.explanations is not None:
            kf.explanations = None
    return 0


cdef inline bint was_rejected(OnlineFilter kf) noexcept:
    return kf.robust is not None and kf.robust.rejected
