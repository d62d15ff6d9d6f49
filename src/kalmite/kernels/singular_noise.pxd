# cython: cdivision=True
# Correlated components where R may be singular, so that one noise is a mixture of the others.
#
# The elimination then leaves an exact component, made of differences. What rounding leaves of them
# must become zero, or it would get an infinite weight. Not for lanes.
# The equations and the shapes are those of decorrelate.pxd.

from kalmite.kernels.decorrelate cimport explain_by, substitute
from kalmite.kernels.exact cimport squared
from kalmite.kernels.linalg cimport clear, copy_rows
from kalmite.kernels.target cimport AGREEMENT, GROWTH, LEFTOVER, is_present, real, stride


cdef inline real find_mixture(int m, int j, const real *z, const real *R, real *L) noexcept nogil:
    """Store row j of L^-1 above the diagonal in column j. Returns the variance of its terms."""
    cdef int i, k
    cdef real share
    cdef real variance = R[j * m + j]
    for k in range(j - 1, -1, -1):
        share = 0.0
        if is_present(z[k]):
            share = -L[j * m + k]
            for i in range(k + 1, j):
                if L[i * m + j] != 0.0:
                    share -= L[i * m + j] * L[i * m + k]
            variance += share * R[k * m + k] * share
        L[k * m + j] = share
    return variance


cdef inline bint is_residue(int m, int j, const real *L, const real *r, real agreement, int step,
                            const real *given, const real *white) noexcept nogil:
    """Whether entry j of white = L^-1 given is nothing beside its terms. They lie `step` apart.

    That is under `agreement` of them, or under what the errors of L could make of them. Those grow
    as the variances cancel.
    """
    cdef int k
    cdef real noise = 0.0
    for k in range(j):
        if L[k * m + j] != 0.0:
            noise += squared(agreement * L[k * m + j] * given[k * step])
            noise += squared(LEFTOVER * white[k * step]) * (L[k * m + k] / r[k]) * (
                L[j * m + j] / r[k])
    return squared(white[j * step]) < noise or white[j * step] == 0.0


cdef inline void separate(int n, int m, const real *z, const real *R, const real *H, real *L,
                          real *white, real *r) noexcept nogil:
    """`decorrelate` a copy of R in L, and a copy of H in `white`.

    The rest of L is for `is_residue`. Its diagonal holds the variance of each noise's terms.
    """
    cdef int j, k
    cdef real terms
    cdef bint repeats
    for k in range(m * m):
        L[k] = R[k]
    copy_rows(n, m, H, white)
    for j in range(m):
        r[j] = 1.0
        if is_present(z[j]):
            r[j] = L[j * m + j]
            terms = R[j * m + j]
            if GROWTH * r[j] <= terms:
                terms = find_mixture(m, j, z, R, L)
            L[j * m + j] = terms
            if r[j] <= LEFTOVER * terms:
                r[j] = 0.0
                repeats = True
                for k in range(n):
                    if is_residue(m, j, L, r, LEFTOVER, stride(n), H + k, white + k):
                        white[j * stride(n) + k] = 0.0
                    if not is_residue(m, j, L, r, AGREEMENT, stride(n), H + k, white + k):
                        repeats = False
                if repeats:
                    clear(n, white + j * stride(n))
            explain_by(n, m, j, z, L, white, r)
        else:
            clear(n, white + j * stride(n))


cdef inline void separate_values(int n, int m, int step, const real *L, const real *white_H,
                                 const real *r, const real *z, real *out) noexcept nogil:
    """out = L^-1 z, after `separate`. The rows of white_H lie `step` apart.

    A component that only repeats others, and agrees with them, comes out as exactly zero.
    """
    cdef int j, k
    cdef real agreement
    substitute(m, L, z, out)
    for j in range(m):
        if r[j] == 0.0:
            agreement = AGREEMENT
            for k in range(n):
                if white_H[j * step + k] != 0.0:
                    agreement = LEFTOVER
            if is_residue(m, j, L, r, agreement, 1, z, out):
                out[j] = 0.0
