/* == The careful path ==========================================================================

   A step on the factors of P = U' diag(D) U, which keep the digits that P itself cannot hold.
   One copy of this code serves filters of every size. Matrices are stored row after row. */

/* What one call is to do. With no F there is no predict, and with m = 0 no update. */
typedef struct {
    int n, m, controls;
    const real *F, *Q, *B, *u;
    const real *H, *R, *z;
    real *distance; /* NULL, or a gate: the limit of y' S^-1 y comes in, and its value goes out */
} kalmite_call_real;

/* After a long gap a reading can move x by far more than its own size, which costs x its last
   digits. This puts them back, from what must be left of the innovation y. */
KALMITE_INLINE real kalmite_take_real(int n, const real *h, real r, real z, real *work, real *x,
    real *U, real *D, real *peak, real *s)
{
    real *gain = work + 2 * n, *before = gain + n, *high = peak + n;
    const real y = z - kalmite_inner_real(n, h, x, 0);
    if (KALMITE_IS_NARROW(real)) {
        kalmite_copy_real(n, x, before);
    }
    const real nis = kalmite_ud_update_real(n, h, r, z, r == 0, work, x, U, D, peak, high, gain, s);
    if (KALMITE_IS_NARROW(real)) {
        kalmite_correct_carried_real(n, h, y, gain, before, x, high + n);
    }
    if (*s > KALMITE_GROWTH_real * r) {
        kalmite_axpy_real(n, -kalmite_inner_real(n, h, x, -z) - y * (r / *s), gain, x);
    }
    return nis;
}

/* Step a belief in place, and set its form. A belief is x, P and memory, as a filter begins;
   the memory is the lowest variances, D, U, the peaks and highs that scale their rounding errors,
   then the carries of x and U. Only R's diagonal is read. */
KALMITE_SHARED kalmite_status kalmite_careful_real(const kalmite_call_real *call, real *work,
    real *belief, int *form)
{
    const int n = call->n, m = call->m;
    real *x = belief, *P = x + n, *low = P + n * n, *D = low + n, *U = D + n, *peak = U + n * n;
    real *high = peak + n, *carry = high + n, *r = work + 4 * n, *s = r + m;
    real nis = 0;
    int exact = 0;
    /* Factors are kept until the next reading, which may be an exact one. Only a double that came
       for a look at its growth may go back sooner: a float's plain P would have no carries. */
    int may_leave = !KALMITE_IS_NARROW(real) && *form == KALMITE_PLAIN;

    /* The factors stand for P only until the user writes to it. */
    if (*form != KALMITE_FACTORED || !kalmite_is_remembered_real(n, P, low, U)) {
        kalmite_clear_real(KALMITE_BEFORE_CARRIES(n), low);
        if (!kalmite_is_symmetric_real(n, P) ||
            !kalmite_refactor_real(n, NULL, P, work, U, D, carry + n)) {
            return KALMITE_BAD_STATE;
        }
        kalmite_diagonal_real(n, P, high);
    }
    if (!kalmite_is_finite_real(n, x)) {
        return KALMITE_BAD_STATE;
    }
    if (!kalmite_is_finite_real(call->controls, call->u)) {
        return KALMITE_BAD_INPUT;
    }
    if (call->F) {
        kalmite_note_scales_real(n, call->F, call->Q, n + 1, x, P, work, peak, high);
        if (!kalmite_refactor_real(n, call->F, call->Q, work, U, D, carry + n)) {
            return KALMITE_BAD_MODEL;
        }
        kalmite_clear_real(n, work);
        kalmite_control_real(n, call->controls, call->B, call->u, work);
        kalmite_advance_real(n, call->F, x, n, carry, n, work);
        kalmite_copy_real(n, work, x);
    }
    for (int i = 0; i < m; i++) {
        r[i] = call->R[i * m + i];
        s[i] = 0;
        if (KALMITE_IS_READ(call->z[i])) {
            if (!kalmite_is_finite_real(1, call->z + i)) {
                return KALMITE_BAD_READING;
            }
            real part = kalmite_take_real(n, call->H + i * n, r[i], call->z[i], work, x, U, D,
                peak, s + i);
            if (part < 0) {
                return KALMITE_CONTRADICTION;
            }
            nis += part;
            may_leave = 1;
            exact |= r[i] == 0;
        }
    }
    if (call->distance) {
        int inside = nis <= *call->distance;
        *call->distance = nis;
        if (!inside) {
            return KALMITE_REJECTED;
        }
    }
    kalmite_ud_to_covariance_real(n, U, D, work, P);
    kalmite_remember_real(n, P, low, U);
    if (!kalmite_is_finite_real(n, x) || !kalmite_is_finite_real(n, low) ||
        !kalmite_is_finite_real(m, s)) {
        return KALMITE_OVERFLOW;
    }
    *form = KALMITE_FACTORED;
    if (may_leave && !exact && !kalmite_was_pinned_real(n, x, P, high)) {
        const real danger = kalmite_exposure_real(n, m, call->H, r, P);
        if (danger + kalmite_factor_error_gain_real(n, m, r, call->z, s, P, D) < KALMITE_LIMIT_real) {
            *form = KALMITE_PLAIN;
        }
    }
    return KALMITE_OK;
}

/* Store H, R and z of independent readings that say the same as these correlated ones. */
KALMITE_SHARED void kalmite_store_white_real(int n, int m, const real *H, const real *R,
    const real *z, real *white)
{
    real *white_H = white, *L = white_H + m * n, *white_z = L + m * m, *r = white_z + m;
    kalmite_separate_real(n, m, z, R, H, L, white_H, r);
    kalmite_separate_values_real(n, m, n, L, white_H, r, z, white_z);
    for (int i = 0; i < m; i++) {
        L[i * m + i] = r[i];
    }
}

/* Give a call independent readings, kept in `white`. */
KALMITE_INLINE void kalmite_whiten_real(kalmite_call_real *call, real *white)
{
    kalmite_store_white_real(call->n, call->m, call->H, call->R, call->z, white);
    call->H = white;
    call->R = call->H + call->m * call->n;
    call->z = call->R + call->m * call->m;
}

/* Make a careful step on a copy of a belief, and keep the copy if all went well. */
KALMITE_SHARED kalmite_status kalmite_on_copy_real(const kalmite_call_real *call, real *work,
    real *belief, int *form)
{
    const int length = KALMITE_BELIEF(call->n);
    kalmite_copy_real(length, belief, work);
    kalmite_status status = kalmite_careful_real(call, work + length, work, form);
    if (status == KALMITE_OK) {
        kalmite_copy_real(length, work, belief);
    }
    return status;
}

/* Whether R is a covariance, apart from what belongs to missing readings. work holds 2 m + 2
   rows. */
KALMITE_SHARED int kalmite_is_noise_real(int m, const real *R, const real *z, real *work)
{
    real *rest = work + m * m;
    for (int i = 0; i < m; i++) {
        for (int j = 0; j < m; j++) {
            work[i * m + j] = KALMITE_IS_READ(z[i]) && KALMITE_IS_READ(z[j]) ? R[i * m + j] : 0;
        }
    }
    if (!kalmite_is_symmetric_real(m, work)) {
        return 0;
    }
    kalmite_pivoted_ldl_real(m, work, rest, work, rest + m * m + m);
    return kalmite_was_semidefinite_real(m, rest);
}

/* Whether the matrices of a call with independent readings are valid. That Q is semidefinite is
   left to the predict, which has to split it anyway. */
KALMITE_SHARED int kalmite_is_valid_real(const kalmite_call_real *call)
{
    const int n = call->n, m = call->m;
    for (int i = 0; i < m; i++) {
        const real *h = call->H + i * n, *r = call->R + i * m + i;
        if (KALMITE_IS_READ(call->z[i])) {
            if (!kalmite_is_finite_real(n, h) || !kalmite_is_symmetric_real(1, r)) {
                return 0;
            }
        }
    }
    return !call->F || (kalmite_is_finite_real(n * n, call->F) &&
        kalmite_is_finite_real(n * call->controls, call->B) &&
        kalmite_is_symmetric_real(n, call->Q));
}
