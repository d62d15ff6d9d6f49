from libc.math cimport NAN, isfinite

from kalmite._isa.recurrences cimport (
    KALMAN, Coefficients, Kind, Series, recurrence_predict, recurrence_update, size_of,
)
from kalmite._isa.table cimport Status

cdef enum Phase:
    BLANK  # __init__ was never called
    FRESH  # nothing is known, so the next predict has nothing to move
    UNKNOWN
    RUNNING


cdef struct State:
    double x[3]  # see `size_of`. While nothing is known, x[0] is a placeholder
    double prior[2]  # x[0] and x[1] before the last update
    double z, gain  # of the last update
    int phase
    bint updated


cdef struct Job:
    Py_ssize_t rows
    Series series
    Py_ssize_t row  # the next to take, or the one that failed
    const char *culprit


cdef Status careful_step(Kind kind, const Coefficients *rule, State *state, const double *u,
                         const double *z, const char **culprit) noexcept nogil
cdef Status work(Kind kind, Coefficients rule, State *state, Job *given,
                 Py_ssize_t stop) noexcept nogil


cdef inline double estimate_of(Kind kind, const State *state) noexcept nogil:
    """Only KALMAN has a P to say that its x is a placeholder, so the others give NaN."""
    return state.x[0] if state.phase == RUNNING or kind == KALMAN else NAN


cdef inline bint quick_step(Kind kind, const Coefficients *rule, State *state, double u,
                            double z) noexcept nogil:
    """The usual step. If it returns false, nothing has changed, and `careful_step` must decide."""
    cdef int i
    cdef double[3] x
    cdef double x_prior, P_prior
    cdef double gain = 0.0
    cdef double everything = -0.0
    for i in range(size_of(kind)):
        x[i] = state.x[i]
    recurrence_predict(kind, rule, &u, x)
    x_prior, P_prior = x[0], x[1] if kind == KALMAN else 0.0
    recurrence_update(kind, rule, z, x, &gain)
    for i in range(size_of(kind)):
        everything += x[i]
    if state.phase != RUNNING or not isfinite(everything):
        return False
    for i in range(size_of(kind)):
        state.x[i] = x[i]
    state.prior[0], state.z, state.updated = x_prior, z, True
    if kind == KALMAN:
        state.prior[1], state.gain = P_prior, gain
    return True
