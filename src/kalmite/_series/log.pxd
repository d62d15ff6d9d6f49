cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int64_t

from kalmite._base.inputs cimport Entry, at
from kalmite._engine.dynamics cimport Dynamics, Overrides
from kalmite._engine.sensor cimport Sensor, take
from kalmite._isa.table cimport BACKWARDS, NOT_FINITE, OK, Status, Transition


@cython.final
cdef class Log:
    cdef readonly object job
    cdef readonly Py_ssize_t rows
    cdef readonly int n, m
    cdef const double *z
    cdef Overrides overrides
    cdef Entry H, R
    cdef const double *times  # NULL, or one for each row, after the start's own if `lead`
    cdef bint whole_times  # they are really int64, and `ticks` of them make one unit of time
    cdef double ticks
    cdef bint lead
    cdef bint predict_first
    cdef bint moving  # whether the rows have motions of their own
    cdef bint steady  # whether F, Q, H and R are the same for every row
    cdef double dt
    cdef Dynamics dynamics
    cdef Sensor sensor  # holds the row's readings, after `load`
    cdef const Transition *transition  # into the row, after `load`; NULL if there is none
    cdef const char *culprit

    cdef int complain(self, Status status, Py_ssize_t row) except -1


cdef inline Status load_transition(Log log, Py_ssize_t row) noexcept nogil:
    """Set `log.transition` for a row."""
    cdef Status status
    cdef Py_ssize_t k = row + log.lead
    cdef const int64_t *whole = <const int64_t *>log.times
    log.transition = &log.dynamics.transition
    if row == 0 and not log.predict_first:
        log.transition = NULL
        log.culprit = "t"
        return OK if not log.times or log.whole_times or isfinite(log.times[0]) else NOT_FINITE
    if not log.moving:
        return OK
    if log.times:
        log.culprit = "t"
        if log.whole_times:
            log.dt = (whole[k] - whole[k - 1]) / log.ticks
        else:
            log.dt = log.times[k] - log.times[k - 1]
        if not isfinite(log.dt):
            return NOT_FINITE
        if log.dt < 0.0:
            return BACKWARDS
    status = log.dynamics.vary(&log.overrides, row)
    log.culprit = log.dynamics.culprit
    return status


cdef inline Status load(Log log, Py_ssize_t row) noexcept nogil:
    """Set `log.transition` and `log.sensor` for a row."""
    cdef Status status = load_transition(log, row)
    if status != OK:
        return status
    status = take(log.sensor, log.m, at(log.H, row), at(log.R, row), log.z + row * log.m)
    log.culprit = log.sensor.culprit
    return status
