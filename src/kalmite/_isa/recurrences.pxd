# One step of each scalar simple form, for one filter or one in each lane. `kind` is always a
# literal, so every test of it folds away.

from kalmite._isa.table cimport ALPHA_BETA_GAMMA, AVERAGE, EXPONENTIAL, KALMAN, Column, Kind
from kalmite.kernels.fixed_gain cimport (
    blend, gain_update, innovation, kinematic_predict, scalar_predict, scalar_update,
)
from kalmite.kernels.target cimport real, splat


cdef struct Coefficients:  # nothing but reals, so that it can be spread over lanes entry by entry
    real gain[3]
    real b[3]
    real f, h, q, r, dt


cdef inline double entry(Column column, Py_ssize_t row) noexcept nogil:
    return column.data[row * column.onward]


cdef inline int size_of(Kind kind) noexcept nogil:
    """How many numbers the state has: x; x and P; x and v; or x, v and a."""
    return 1 if kind <= EXPONENTIAL else 3 if kind == ALPHA_BETA_GAMMA else 2


cdef inline void recurrence_predict(Kind kind, const Coefficients *coeffs, const real *u,
                                    real *x) noexcept nogil:
    """Predict, in place. u is NULL for no control."""
    cdef real offset = coeffs.b[0] * u[0] if u else splat(-0.0)
    if kind == EXPONENTIAL:
        x[0] = coeffs.f * x[0] + offset
    elif kind == KALMAN:
        scalar_predict(coeffs.f, coeffs.q, offset, x, x + 1)
    elif kind != AVERAGE:
        kinematic_predict(size_of(kind), coeffs.dt, x)
        if u:
            gain_update(size_of(kind), coeffs.b, u[0], x)


cdef inline void recurrence_update(Kind kind, const Coefficients *coeffs, real z, real *x,
                                   real *gain) noexcept nogil:
    """Update, in place. Only KALMAN stores its gain."""
    if kind == AVERAGE:
        gain_update(1, coeffs.gain, innovation(z, x[0]), x)
    elif kind == EXPONENTIAL:
        x[0] = blend(coeffs.gain[0], coeffs.h, x[0], z)
    elif kind == KALMAN:
        scalar_update(coeffs.h, coeffs.r, z, x, x + 1, gain)
    else:
        gain_update(size_of(kind), coeffs.gain, innovation(z, coeffs.h * x[0]), x)
