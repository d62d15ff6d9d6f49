# One step of each simple form, for one filter or for one in each lane. `kind` is always a literal,
# so every test of it folds away.

from kalmite.kernels.simple cimport (
    blend, correct, innovation, kinematic_predict, scalar_predict, scalar_update,
)
from kalmite.kernels.target cimport real, splat


cdef enum Kind:
    AVERAGE  # EXPONENTIAL with f = h = 1, no control and a gain other than 1
    EXPONENTIAL
    KALMAN
    ALPHA_BETA
    ALPHA_BETA_GAMMA


cdef struct Rule:  # nothing but reals, so that it can be spread over lanes entry by entry
    real gain[3]
    real b[3]
    real f, h, q, r, dt


cdef struct Column:  # row k's number is data[k * onward], where `onward` is 0 or 1
    const double *data
    Py_ssize_t onward


cdef struct Series:
    const double *z
    Column u, q, r  # q and r stand in for the rule's
    double *out


# Steps x through as many of the rows from `first` to `stop` as suit whole vectors, and returns the
# next. If a row is bad, x comes out not finite.
ctypedef Py_ssize_t (*Sweep)(Kind kind, const Rule *rule, double *x, const Series *series,
                             Py_ssize_t first, Py_ssize_t stop) noexcept nogil


cdef inline double entry(Column column, Py_ssize_t row) noexcept nogil:
    return column.data[row * column.onward]


cdef inline int size_of(Kind kind) noexcept nogil:
    """How many numbers the state has: x; x and P; x and v; or x, v and a."""
    return 1 if kind <= EXPONENTIAL else 3 if kind == ALPHA_BETA_GAMMA else 2


cdef inline void move(Kind kind, const Rule *rule, const real *u, real *x) noexcept nogil:
    """Predict, in place. u is NULL for no control."""
    cdef real push = rule.b[0] * u[0] if u else splat(-0.0)
    if kind == EXPONENTIAL:
        x[0] = rule.f * x[0] + push
    elif kind == KALMAN:
        scalar_predict(rule.f, rule.q, push, x, x + 1)
    elif kind != AVERAGE:
        kinematic_predict(size_of(kind), rule.dt, x)
        if u:
            correct(size_of(kind), rule.b, u[0], x)


cdef inline void observe(Kind kind, const Rule *rule, real z, real *x, real *gain) noexcept nogil:
    """Update, in place. Only KALMAN stores its gain."""
    if kind == AVERAGE:
        correct(1, rule.gain, innovation(z, x[0]), x)
    elif kind == EXPONENTIAL:
        x[0] = blend(rule.gain[0], rule.h, x[0], z)
    elif kind == KALMAN:
        scalar_update(rule.h, rule.r, z, x, x + 1, gain)
    else:
        correct(size_of(kind), rule.gain, innovation(z, rule.h * x[0]), x)
