/* == Predicting on factors =====================================================================

   Through a long gap the same small amounts are added to x, U and D again and again, and round the
   same way each time. So each of those numbers has a carry, in double too.
   Row k of U has k + 1 carries, of which the last is that of D[k]. */

/* base + change + carry, which leaves the next carry. */
KALMITE_APART real kalmite_add_real(real base, real change, real *carry)
{
    return kalmite_add_change_real(base, change + kalmite_carried_real(base, *carry), carry);
}

/* x = before + gain (y - h . carry), where y is the innovation of `before`. */
KALMITE_APART void kalmite_correct_carried_real(int n, const real *h, real y, const real *gain,
    const real *before, real *x, real *carry)
{
    for (int i = 0; i < n; i++) {
        y -= h[i] * kalmite_carried_real(before[i], carry[i]);
    }
    for (int i = 0; i < n; i++) {
        x[i] = kalmite_add_real(before[i], gain[i] * y, carry + i);
    }
}

/* out += F v, where v is zero past `length` entries and has carries for the first `carried`. */
KALMITE_APART void kalmite_advance_real(int n, const real *F, const real *v, int length,
    real *carry, int carried, real *out)
{
    for (int j = 0; j < length; j++) {
        if (v[j] != 0) {
            for (int i = 0; i < n; i++) {
                if (i != j || j >= carried) {
                    out[i] += F[i * n + j] * v[j];
                }
            }
        }
    }
    for (int i = 0; i < carried; i++, F += n + 1) {
        if (KALMITE_IS_NARROW(real) && *F != 1 && kalmite_persists_real(*F)) {
            out[i] = kalmite_add_real(v[i], out[i] + (*F - 1) * v[i], carry + i);
        } else {
            out[i] = kalmite_add_real(*F * v[i], out[i], carry + i);
        }
    }
}

/* Make u and D from `own`, the row that they had before, its weight, and what the other rows add
   to them, which comes in u. Where that is little, it is added as a change. */
KALMITE_INLINE real kalmite_merge_real(int j, const real *own, real weight, real *carry, real *u)
{
    const int gentle = own[j] == 1 && u[j] < weight;
    const real share = weight * own[j];
    real D = gentle ? kalmite_add_real(weight, u[j], carry + j) : u[j] + share * own[j];
    if (D < KALMITE_TINY_real) {
        D = 0;
    }
    for (int i = 0; i < j; i++) {
        const real part = D == 0 ? 0 : (u[i] + (gentle ? -u[j] : share) * own[i]) / D;
        u[i] = gentle ? kalmite_add_real(own[i], part, carry + i) : part;
    }
    u[j] = 1;
    return D;
}

/* Turn the factors of P into those of F P F' + C by weighted Gram-Schmidt (Thornton 1976), and say
   whether C is positive semidefinite. If D is zero, F is not read. work holds 2 n + 3 rows. */
KALMITE_SHARED int kalmite_refactor_real(int n, const real *F, const real *C, real *work, real *U,
    real *D, real *carry)
{
    real *w = work, *A = w + 2 * n, *rest = A + n * n;
    const int rank = kalmite_pivoted_ldl_real(n, C, rest, A, w);
    real *own = A + rank * n;
    if (!kalmite_was_semidefinite_real(n, rest)) {
        return 0;
    }
    kalmite_clear_real(n * n, own);
    for (int k = 0; k < n; own += n, carry += ++k) {
        w[rank + k] = D[k];
        if (D[k] != 0) {
            kalmite_advance_real(n, F, U + k * n, k + 1, carry, k, own);
        }
    }
    for (int j = n - 1; j >= 0; j--) {
        real *u = U + j * n;
        own -= n;
        carry -= j + 1;
        w[rank + j] = 0;
        kalmite_mix_column_real(n, rank + n, j, A, w, NULL, u);
        w[rank + j] = D[j];
        D[j] = kalmite_merge_real(j, own, D[j], carry, u);
        for (real *row = A; j > 0 && row < A + (rank + n) * n; row += n) {
            if (row[j] != 0) {
                kalmite_cancel_real(j, row[j], u, KALMITE_ROUNDING_real, row);
            }
        }
    }
    return 1;
}
