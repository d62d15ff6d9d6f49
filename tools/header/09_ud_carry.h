/* == Predicting on factors =====================================================================

   Through a long gap the same small amounts are added to x, U and D again and again, and round the
   same way each time. So each of those numbers has a carry, in double too.
   Row k of U has k + 1 carries, of which the last is that of D[k]. */

/* base + change + carry, which leaves the next carry. */
KALMITE_APART real kalmite_add_carried_real(real base, real change, real *carry)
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
        x[i] = kalmite_add_carried_real(before[i], gain[i] * y, carry + i);
    }
}

/* out += F v, where v is zero past `length` entries and has carries for the first `carried`. */
KALMITE_APART void kalmite_transform_carried_real(int n, const real *F, const real *v, int length,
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
            out[i] = kalmite_add_carried_real(v[i], out[i] + (*F - 1) * v[i], carry + i);
        } else {
            out[i] = kalmite_add_carried_real(*F * v[i], out[i], carry + i);
        }
    }
}

/* Make u and D from `own`, the row that they had before, its weight, and what the other rows add
   to them, which comes in u. Where that is little, it is added as a change. */
KALMITE_INLINE real kalmite_merge_row_real(int j, const real *own, real weight, real *carry,
    real *u)
{
    const int gentle = own[j] == 1 && u[j] < weight;
    const real share = weight * own[j];
    real D = gentle ? kalmite_add_carried_real(weight, u[j], carry + j) : u[j] + share * own[j];
    if (D < KALMITE_TINY_real) {
        D = 0;
    }
    for (int i = 0; i < j; i++) {
        const real part = D == 0 ? 0 : (u[i] + (gentle ? -u[j] : share) * own[i]) / D;
        u[i] = gentle ? kalmite_add_carried_real(own[i], part, carry + i) : part;
    }
    u[j] = 1;
    return D;
}

/* Put the `pivoted_ldl` of C in work: the weights, and two rows on, the rows. Returns the rank,
   or -1 unless C is positive semidefinite. work holds 2 n + 3 rows. */
KALMITE_APART int kalmite_split_covariance_real(int n, const real *C, real *work)
{
    real *w = work, *A = w + 2 * n, *rest = A + n * n;
    const int rank = kalmite_pivoted_ldl_real(n, C, rest, A, w);
    return kalmite_was_semidefinite_real(n, rest) ? rank : -1;
}

/* Turn the factors of P into those of F P F' + C by weighted Gram-Schmidt (Thornton 1976), where
   work holds 2 n + 2 rows and starts with the split of C. If D is zero, F is not read. */
KALMITE_SHARED void kalmite_refactor_real(int n, const real *F, int rank, real *work, real *U,
    real *D, real *carry)
{
    real *w = work, *A = w + 2 * n, *own = A + rank * n;
    kalmite_clear_real(n * n, own);
    for (int k = 0; k < n; own += n, carry += ++k) {
        w[rank + k] = D[k];
        if (D[k] != 0) {
            kalmite_transform_carried_real(n, F, U + k * n, k + 1, carry, k, own);
        }
    }
    for (int j = n - 1; j >= 0; j--) {
        real *u = U + j * n;
        own -= n;
        carry -= j + 1;
        w[rank + j] = 0;
        kalmite_mix_column_real(n, rank + n, j, A, w, NULL, u);
        w[rank + j] = D[j];
        D[j] = kalmite_merge_row_real(j, own, D[j], carry, u);
        for (real *row = A; j > 0 && row < A + (rank + n) * n; row += n) {
            if (row[j] != 0) {
                kalmite_cancel_real(j, row[j], u, KALMITE_ROUNDING_real, row);
            }
        }
    }
}

/* In place of the kernel ud_predict. The carries follow `highest`. Q is not NULL, and
   Q_rows and Q_weights already lie in work, as a split leaves them. */
KALMITE_INLINE void kalmite_ud_predict_real(int n, const real *F, const real *Q, int rank,
    const real *Q_rows, const real *Q_weights, const real *offset, const real *nominal, real *work,
    real *x, real *P, real *U, real *D, real *peak, real *highest)
{
    real *carry = highest + n;
    (void)Q_rows, (void)Q_weights, (void)nominal;
    kalmite_note_scales_real(n, F, Q, n + 1, x, P, work + (n + 2) * n, peak, highest);
    kalmite_refactor_real(n, F, rank, work, U, D, carry + n);
    kalmite_clear_real(n, work);
    if (offset) {
        kalmite_copy_real(n, offset, work);
    }
    kalmite_transform_carried_real(n, F, x, n, carry, n, work);
    kalmite_copy_real(n, work, x);
}

/* In place of the kernel ud_correct. The carries follow `highest`, and work holds 3 rows.

   After a long gap a component can move x by far more than its own size, which costs x its last
   digits. They are put back, from what must be left of the innovation y. */
KALMITE_INLINE real kalmite_ud_correct_real(int n, const real *h, real r, real z, int exact,
    real *work, real *x, real *U, real *D, real *peak, real *highest, real *gain, real *s)
{
    real *before = work + 2 * n;
    const real y = z - kalmite_inner_real(n, h, x, 0);
    if (KALMITE_IS_NARROW(real)) {
        kalmite_copy_real(n, x, before);
    }
    const real nis = kalmite_ud_update_real(n, h, r, z, exact, work, x, U, D, peak, highest,
        gain, s);
    if (KALMITE_IS_NARROW(real)) {
        kalmite_correct_carried_real(n, h, y, gain, before, x, highest + n);
    }
    if (*s > KALMITE_GROWTH_real * r) {
        kalmite_axpy_real(n, -kalmite_inner_real(n, h, x, -z) - y * (r / *s), gain, x);
    }
    return nis;
}
