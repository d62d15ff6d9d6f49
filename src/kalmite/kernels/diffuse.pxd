# cython: cdivision=True
# The exact diffuse start: the covariance is P + c A' diag(E) A as c grows without bound. The
# `count` rows of A are the directions about which nothing is known. Not in the C header.

from libc.math cimport INFINITY

from kalmite.kernels.algebra cimport cancel, copy, divide, inner, project, subtract
from kalmite.kernels.factored cimport triangularize, update_factors
from kalmite.kernels.target cimport PADDED, ROUNDING, magnitude, real, stride


cdef extern from *:
    # How faintly a reading may see a direction, beside the terms of that sum, and still count.
    # It resolves a regression on the milliseconds since 1970.
    const double FAINT "1e-13"
    # How much more it may see of one direction than of another before `narrow` changes method.
    const double UNEVEN "1e6"


cdef inline int keep_unknown(int n, int count, real *A, real *E) noexcept nogil:
    """Drop the directions that have vanished, and return how many are left."""
    cdef int i, k
    cdef int kept = 0
    for k in range(count):
        for i in range(n):
            if E[k] != 0.0 and A[k * stride(n) + i] != 0.0:
                copy(n, A + k * stride(n), A + kept * stride(n))
                E[kept] = E[k]
                kept += 1
                break
    return kept


cdef inline int predict_unknown(int n, int count, const real *F, real *work, real *A,
                                real *E) noexcept nogil:
    """Move the directions by F, in place, and return their number. work holds n + 2 rows."""
    cdef int i, k
    cdef real *row = work + n * stride(n)
    cdef real *w = row + stride(n)
    for i in range(count * stride(n)):
        work[i] = 0.0
    for i in range(n):
        for k in range(stride(n)):
            row[k] = (F[k * stride(n) + i] if PADDED else F[i * n + k]) if k < n else 0.0
        for k in range(count):
            work[k * stride(n) + i] = project(n, row, A + k * stride(n), FAINT)
    if count == n:  # left alone through a long gap, they would all turn towards F's main mode
        copy(n, E, w)
        for i in range(n * stride(n)):
            A[i] = 0.0
        triangularize(n, n, work, w, FAINT, row, A, E)
    else:
        for k in range(count):
            copy(n, work + k * stride(n), A + k * stride(n))
    return keep_unknown(n, count, A, E)


cdef inline void hide(int n, const real *h, real *a) noexcept nogil:
    """Take the rounding error out of h . a = 0, or over many steps it would grow to be seen."""
    cdef int i
    cdef real size = 0.0
    cdef real error = inner(n, h, a, 0.0)
    for i in range(n):
        size += magnitude(h[i] * a[i])
    for i in range(n if 0.0 < magnitude(error) < FAINT * size else 0):
        if h[i] != 0.0:
            a[i] -= error / size * magnitude(a[i]) * (1.0 if h[i] > 0.0 else -1.0)


cdef inline real narrow(int n, int count, const real *h, real *work, real *A, real *E,
                        real *gain) noexcept nogil:
    """Remove the direction that h sees, store the gain, and return h' A' diag(E) A h.

    Where h sees some directions far more than others, as it does with mixed units, Bierman's
    update would mix each with a trace of the others that is too faint to tell from noise. Plain
    elimination spans the same space, so only placeholders differ, and the likelihood's total does
    not. work holds 2 rows.
    """
    cdef int k
    cdef int pivot = -1
    cdef real s
    cdef real most = 0.0
    cdef real least = INFINITY
    cdef real *f = work + stride(n)
    for k in range(count):
        f[k] = project(n, h, A + k * stride(n), FAINT)
        s = E[k] * f[k] * f[k]
        if s > 0.0:
            least = min(least, s)
        if s > most:
            pivot, most = k, s
    if most > UNEVEN * least:
        for k in range(count):
            if k != pivot:
                cancel(n, f[k] / f[pivot], A + pivot * stride(n), FAINT, A + k * stride(n))
        divide(n, A + pivot * stride(n), f[pivot], gain)
        E[pivot] = 0.0
        return most
    return update_factors(n, count, n, h, 0.0, FAINT, work, A, E, gain)


cdef inline real discover(int n, int count, const real *h, real r, real z, real *work, real *x,
                          real *U, real *D, real *A, real *E, real *gain) noexcept nogil:
    """Take in a reading if it sees an unknown direction, and return the coefficient of c in s.

    If that is zero, nothing has changed. Otherwise the gain k comes from the unknown part alone,
    and the Joseph form gives P for it. Call `keep_unknown` next. work holds n + 5 rows.
    """
    cdef int i, k
    cdef real *w = work + (n + 1) * stride(n)
    cdef real *row
    cdef real s = narrow(n, count, h, work, A, E, gain)
    for k in range(count):
        hide(n, h, A + k * stride(n))
    if s == 0.0:
        return s
    subtract(n, inner(n, h, x, -z), gain, x)
    for k in range(n):
        row = work + k * stride(n)
        for i in range(stride(n)):
            row[i] = U[k * stride(n) + i] if i <= k else 0.0
        cancel(n, project(n, h, row, ROUNDING), gain, ROUNDING, row)
        w[k] = D[k]
    copy(n, gain, work + n * stride(n))
    w[n] = r
    triangularize(n, n + 1, work, w, ROUNDING, w + 2 * stride(n), U, D)
    return s
