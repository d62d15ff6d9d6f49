# cython: cdivision=True
# Readings with correlated noise, turned into independent ones: with R = L diag(r) L', the
# readings L^-1 z of the sensor L^-1 H have the variances r. Missing readings take no part.

from kalmite.kernels.algebra cimport cancel, difference
from kalmite.kernels.target cimport (
    EXACT, LEFTOVER, any_read, real, splat, stride, where_less, where_read,
)


cdef inline void decorrelate(int n, int m, const real *z, real *L, real *H, real *r) noexcept nogil:
    """L comes in as R, m by m with no padding, and leaves with L below its diagonal.

    H becomes L^-1 H. Only the gaps in z matter, and where there is one, r is 1 and H is not valid.
    """
    cdef int i, j, k
    cdef real multiple
    for j in range(m):
        r[j] = splat(1.0)
        if any_read(z[j]):
            r[j] = where_read(z[j], where_less(L[j * m + j], splat(0.0), splat(0.0), L[j * m + j]),
                              splat(1.0))
            for i in range(m - 1, j, -1):
                multiple = where_less(splat(0.0), r[j], L[i * m + j] / r[j], splat(0.0))
                multiple = where_read(z[j], multiple, splat(0.0))
                for k in range(j + 1, i + 1):
                    L[i * m + k] = difference(L[i * m + k], multiple * L[k * m + j],
                                              splat(LEFTOVER))
                L[i * m + j] = multiple
                cancel(n, multiple, H + j * stride(n), splat(LEFTOVER), H + i * stride(n))


cdef inline void substitute(int m, const real *L, const real *r, const real *z,
                            real *out) noexcept nogil:
    """out = L^-1 z, with L and r from `decorrelate`. Gaps stay NaN."""
    cdef int i, j
    cdef real explained
    for i in range(m):
        explained = splat(0.0)
        for j in range(i):
            if any_read(z[j]):
                explained += where_read(z[j], L[i * m + j] * out[j], splat(0.0))
        # A reading that only repeats others must come out as exactly zero.
        out[i] = difference(z[i], explained, where_less(splat(0.0), r[i], splat(0.0), splat(EXACT)))
