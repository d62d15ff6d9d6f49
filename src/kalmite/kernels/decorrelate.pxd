# cython: cdivision=True
# Components with correlated noise, turned into independent ones (Bierman 1977): with
# R = L diag(r) L', the components of L^-1 z = L^-1 H x + noise have the variances r. Missing ones
# take no part. R and L are m by m, with no padding.

from kalmite.kernels.linalg cimport cancel, difference
from kalmite.kernels.target cimport (
    LEFTOVER, is_present, real, splat, stride, where_less, where_present,
)


cdef inline void explain_by(int n, int m, int j, const real *z, real *L, real *H,
                            const real *r) noexcept nogil:
    """One stage of the elimination, in place. For each i > j:

        L[i, j] /= r[j], and row i of H and of what is left of R loses L[i, j] times row j
    """
    cdef int i, k
    cdef real multiple
    if not is_present(z[j]):
        return
    for i in range(m - 1, j, -1):
        multiple = where_less(splat(0.0), r[j], L[i * m + j] / r[j], splat(0.0))
        multiple = where_present(z[j], multiple, splat(0.0))
        for k in range(j + 1, i + 1):
            L[i * m + k] = difference(L[i * m + k], multiple * L[k * m + j], splat(LEFTOVER))
        L[i * m + j] = multiple
        cancel(n, multiple, H + j * stride(n), splat(LEFTOVER), H + i * stride(n))


cdef inline void decorrelate(int n, int m, const real *z, real *L, real *H, real *r) noexcept nogil:
    """L comes in as R, and leaves with L below its diagonal.

    H becomes L^-1 H. Only the gaps in z matter, and where there is one, r is 1 and H is not valid.
    This is for lanes, which leave an R that may be singular to singular_noise.pxd.
    """
    cdef int j
    for j in range(m):
        r[j] = where_present(z[j], where_less(L[j * m + j], splat(0.0), splat(0.0), L[j * m + j]),
                             splat(1.0))
        explain_by(n, m, j, z, L, H, r)


cdef inline void substitute(int m, const real *L, const real *z, real *out) noexcept nogil:
    """out = L^-1 z. Gaps stay NaN."""
    cdef int i, j
    cdef real explained
    for i in range(m):
        explained = splat(0.0)
        for j in range(i):
            if is_present(z[j]):
                explained += where_present(z[j], L[i * m + j] * out[j], splat(0.0))
        out[i] = z[i] - explained
