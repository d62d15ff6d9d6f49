/* == The UD step ===============================================================================

   A step on the factors of P = U' diag(D) U, which keep the digits that P itself cannot hold.
   The kernel ud_step has its order, and the rest here is storage and validation.
   One copy of this code serves filters of every size. Matrices are stored row after row. */

/* What one call is to do. With no F there is no predict, and with m = 0 no update. */
typedef struct {
    int n, m, controls;
    const real *F, *Q, *B, *u;
    const real *H, *R, *z;
    real *distance; /* NULL, or a gate: the limit of y' S^-1 y comes in, and its value goes out */
} kalmite_call_real;

/* Step a belief in place, and set its form. A belief is x, P and memory, as a filter begins;
   the memory is the lowest variances, D, U, the `peak` and `highest` that scale their rounding
   errors, then the carries of x and U. Only R's diagonal is read. */
KALMITE_SHARED kalmite_status kalmite_run_ud_real(const kalmite_call_real *call, real *work,
    real *belief, int *form)
{
    const int n = call->n, m = call->m;
    real *x = belief, *P = x + n, *lowest = P + n * n, *D = lowest + n, *U = D + n;
    real *peak = U + n * n, *highest = peak + n, *carry = highest + n;
    real *offset = NULL, *s = work + (2 * n + 3) * n;
    real *weights = lowest; /* which is free until P is remembered */
    real nis = 0;
    int rank = 0, reached, scored = 0;

    /* The factors stand for P only until the user writes to it. */
    if (*form != KALMITE_FACTORED || !kalmite_matches_stored_real(n, P, lowest, U)) {
        kalmite_clear_real(KALMITE_BEFORE_CARRIES(n), lowest);
        if (!kalmite_is_symmetric_real(n, P) ||
            (rank = kalmite_split_covariance_real(n, P, work)) < 0) {
            return KALMITE_BAD_STATE;
        }
        kalmite_refactor_real(n, NULL, rank, work, U, D, carry + n);
        kalmite_diagonal_real(n, P, highest);
    }
    if (!kalmite_is_finite_real(n, x)) {
        return KALMITE_BAD_STATE;
    }
    if (!kalmite_is_finite_real(call->controls, call->u)) {
        return KALMITE_BAD_INPUT;
    }
    if (call->F && (rank = kalmite_split_covariance_real(n, call->Q, work)) < 0) {
        return KALMITE_BAD_MODEL;
    }
    if (call->controls > 0) {
        offset = s - n; /* the one row that a predict leaves alone */
        kalmite_clear_real(n, offset);
        kalmite_control_real(n, call->controls, call->B, call->u, offset);
    }
    const real *r = call->R; /* if the compiler sees that it is not zero, it drops much */
    if (m > 1) {
        kalmite_diagonal_real(m, call->R, s + m);
        r = s + m;
    }
    kalmite_sensitivity_real(n, m, call->H, r, weights);
    const int outcome = kalmite_ud_step_real(n, m, call->F, call->Q, rank, work + 2 * n, work,
        offset, call->H, r, call->z, weights, NULL, 0, work, NULL, x, P, U, D, peak, highest, NULL,
        NULL, s, &reached, &scored, &nis);
    if (outcome == KALMITE_UD_INFINITE_Z) {
        return KALMITE_BAD_READING;
    }
    if (outcome == KALMITE_UD_CONTRADICTION) {
        return KALMITE_CONTRADICTION;
    }
    if (call->distance) {
        int inside = nis <= *call->distance;
        *call->distance = nis;
        if (!inside) {
            return KALMITE_REJECTED;
        }
    }
    if (outcome == KALMITE_UD_OVERFLOW) {
        return KALMITE_OVERFLOW;
    }
    kalmite_store_covariance_real(n, P, lowest, U);
    /* Factors are kept until the next measurement, which may be an exact one. Only a double that
       came for a look at its growth may go back sooner: a float's plain P would have no carries. */
    const int may_leave = scored > 0 || (!KALMITE_IS_NARROW(real) && *form == KALMITE_PLAIN);
    *form = may_leave && outcome == KALMITE_UD_PLAIN ? KALMITE_PLAIN : KALMITE_FACTORED;
    return KALMITE_OK;
}

/* Store H, R and z of independent components that say the same as these correlated ones. */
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

/* Give a call independent components, kept in `white`. */
KALMITE_INLINE void kalmite_whiten_real(kalmite_call_real *call, real *white)
{
    kalmite_store_white_real(call->n, call->m, call->H, call->R, call->z, white);
    call->H = white;
    call->R = call->H + call->m * call->n;
    call->z = call->R + call->m * call->m;
}

/* Make a UD step on a copy of a belief, and keep the copy if all went well. */
KALMITE_SHARED kalmite_status kalmite_try_ud_real(const kalmite_call_real *call, real *work,
    real *belief, int *form)
{
    const int length = KALMITE_BELIEF(call->n);
    kalmite_copy_real(length, belief, work);
    kalmite_status status = kalmite_run_ud_real(call, work + length, work, form);
    if (status == KALMITE_OK) {
        kalmite_copy_real(length, work, belief);
    }
    return status;
}

/* Whether R is a covariance, apart from what belongs to missing components. work holds 2 m + 2
   rows. */
KALMITE_SHARED int kalmite_is_noise_real(int m, const real *R, const real *z, real *work)
{
    real *rest = work + m * m;
    for (int i = 0; i < m; i++) {
        for (int j = 0; j < m; j++) {
            const int present = KALMITE_IS_PRESENT(z[i]) && KALMITE_IS_PRESENT(z[j]);
            work[i * m + j] = present ? R[i * m + j] : 0;
        }
    }
    if (!kalmite_is_symmetric_real(m, work)) {
        return 0;
    }
    kalmite_pivoted_ldl_real(m, work, rest, work, rest + m * m + m);
    return kalmite_was_semidefinite_real(m, rest);
}

/* Whether the matrices of a call with independent components are valid. That Q is semidefinite is
   left to the step, which has to split it anyway. */
KALMITE_SHARED int kalmite_is_valid_real(const kalmite_call_real *call)
{
    const int n = call->n, m = call->m;
    for (int i = 0; i < m; i++) {
        const real *h = call->H + i * n, *r = call->R + i * m + i;
        if (KALMITE_IS_PRESENT(call->z[i])) {
            if (!kalmite_is_finite_real(n, h) || !kalmite_is_symmetric_real(1, r)) {
                return 0;
            }
        }
    }
    return !call->F || (kalmite_is_finite_real(n * n, call->F) &&
        kalmite_is_finite_real(n * call->controls, call->B) &&
        kalmite_is_symmetric_real(n, call->Q));
}
