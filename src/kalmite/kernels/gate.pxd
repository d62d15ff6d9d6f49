# cython: cdivision=True
# The gate, which keeps outliers out, and its way back after a real jump. Not for lanes.
#
# Update a copy of the predicted state. If d = y' S^-1 y is within the limit, keep the copy and
# call `forget_rejections`. Otherwise update another copy with the readings from `recentre`, and
# give its d to `count_rejection`. If that says to recover, `widen` the prediction and take the
# reading after all. Each sensor needs its own `counts` and `previous`, which start as zeros.

from kalmite.kernels.algebra cimport dot, scale
from kalmite.kernels.target cimport real, stride


cdef inline void forget_rejections(int *counts) noexcept nogil:
    """counts holds the rejections in a row, then how many of the latest agree with each other."""
    counts[0] = 0
    counts[1] = 0


cdef inline void recentre(int n, int m, const real *H, const real *z, const real *x,
                          real *previous, real *out) noexcept nogil:
    """out = the readings whose innovation is that of z less the `previous` rejected one.

    x is the predicted state. `previous` becomes the innovation of z. Gaps stay NaN.
    """
    cdef int i
    for i in range(m):
        out[i] = z[i] - previous[i]
        previous[i] = -dot(n, H + i * stride(n), x, 1, -z[i])


cdef inline bint count_rejection(real apart, real limit, int *counts) noexcept nogil:
    """Count a rejection, and say whether the filter must recover instead.

    `apart` is d for the readings from `recentre`. Two innovations agree if their difference,
    whose covariance is 2 S, passes the gate. Outliers scatter, so three that agree mean that the
    filter is wrong and not the sensor. So do six in a row of any kind.
    """
    counts[1] = counts[1] + 1 if apart <= 2.0 * limit else 1
    counts[0] += 1
    return counts[1] >= 3 or counts[0] >= 6


cdef inline void widen(int n, int count, real d, real *P) noexcept nogil:
    """P = d P in `count` rows, which makes room for a reading at the distance d.

    On the careful path, widen D too, as one row.
    """
    cdef int i
    for i in range(count):
        scale(n, d, P + i * stride(n), P + i * stride(n))
