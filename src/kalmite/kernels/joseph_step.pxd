# cython: cdivision=True
# The order of the Joseph step, on plain P. One filter, lanes and kalmite.h all run this.
#
#     predict    x = F x + offset          P = F P F' + Q
#     update     z = H (nominal + x) + N(0, diag(r)), one component at a time
#
# F is n by n, or NULL for no predict. H has m rows, and m is 0 for no update. `offset` and
# `nominal` may be NULL for zeros. C has no parameter that is a struct, and takes each for NULL.

from kalmite.kernels.kalman cimport predict, sparse_predict, update_components, update_error_gain
from kalmite.kernels.linalg cimport axpy, copy, copy_rows
from kalmite.kernels.target cimport Pattern, real, splat, stride


cdef inline real joseph_step(int n, int m, const Pattern *pattern, const real *F, const real *Q,
                             const real *offset, const real *H, const real *r, const real *z,
                             const real *weights, const real *nominal, const real *x_old,
                             const real *P_old, real *work, real *row_work, real *prior, real *x,
                             real *P, real *gains, real *y, real *s, int *taken,
                             real *nis) noexcept nogil:
    """A step on plain P, from x_old and P_old to x and P. Returns its `update_error_gain`.

    `weights` is the `sensitivity` of H and r, and `pattern` that of F, or NULL. Unless `prior` is
    NULL, it gets the predicted x and then the n rows of P. The outputs from `gains` on are those of
    `update_components`. work holds n rows and row_work 3; they may be the same. So may s and
    `weights`, and with no predict, the old and the new x and P.
    """
    cdef real error_gain = splat(0.0)
    if not F:
        copy(n, x_old, x)
        copy_rows(n, n, P_old, P)
    elif pattern:
        sparse_predict(n, pattern, F, Q, x_old, P_old, work, x, P)
    else:
        predict(n, F, Q, x_old, P_old, work, x, P)
    if offset:
        axpy(n, splat(1.0), offset, x)
    if prior:
        copy(n, x, prior)
        copy_rows(n, n, P, prior + stride(n))
    if m > 0:
        error_gain = update_error_gain(n, weights, P)
    nis[0] = update_components(n, m, H, r, z, nominal, row_work, x, P, gains, y, s, taken)
    return error_gain
