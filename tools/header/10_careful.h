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

/* Predict x and the factors, in place. work holds 2 n + 5 rows. */
KALMITE_SHARED void kalmite_move_real(const kalmite_call_real *call, real *work, real *x, real *U,
    real *D, real *peak)
{
    const int n = call->n;
    real *G = work, *w = G + (2 * n + 1) * n, *spare = w + 2 * n;
    int rank = kalmite_split_real(n, call->Q, G + n * n, G, w);
    kalmite_predict_factors_real(n, call->F, rank, G, w, U, D, spare, U, D);
    kalmite_note_peaks_real(n, x, peak);
    kalmite_transform_real(n, n, call->F, x, work);
    kalmite_control_real(n, call->controls, call->B, call->u, work);
    kalmite_copy_real(n, work, x);
}

/* Step a belief in place, and set its form. A belief is x, P and a filter's memory in one array;
   the memory is the lowest variances, D, the peaks of x, then U. Only R's diagonal is read. */
KALMITE_SHARED kalmite_status kalmite_careful_real(const kalmite_call_real *call, real *work,
    real *belief, int *form)
{
    const int n = call->n, m = call->m;
    real *x = belief, *P = x + n, *low = P + n * n, *D = low + n, *peak = D + n, *U = peak + n;
    real *gain = work + n, *r = gain + n, *s = r + m;
    real nis = 0;

    /* The factors stand for P only until the user writes to it. */
    if (*form != KALMITE_FACTORED || !kalmite_is_remembered_real(n, P, low, U)) {
        if (!kalmite_is_symmetric_real(n, P) || !kalmite_factor_real(n, P, work, U, D)) {
            return KALMITE_BAD_STATE;
        }
        kalmite_clear_real(n, peak);
    }
    if (!kalmite_is_finite_real(n, x)) {
        return KALMITE_BAD_STATE;
    }
    if (!kalmite_is_finite_real(call->controls, call->u)) {
        return KALMITE_BAD_INPUT;
    }
    if (call->F) {
        kalmite_move_real(call, work, x, U, D, peak);
    }
    for (int i = 0; i < m; i++) {
        r[i] = call->R[i * m + i];
        s[i] = 0;
        if (KALMITE_IS_READ(call->z[i])) {
            if (!kalmite_is_finite_real(1, call->z + i)) {
                return KALMITE_BAD_READING;
            }
            real part = kalmite_observe_real(n, call->H + i * n, r[i], call->z[i], work, x, U, D,
                peak, gain, s + i);
            if (part < 0) {
                return KALMITE_CONTRADICTION;
            }
            nis += part;
        }
    }
    if (call->distance) {
        int inside = nis <= *call->distance;
        *call->distance = nis;
        if (!inside) {
            return KALMITE_REJECTED;
        }
    }
    kalmite_compose_real(n, U, D, work, P);
    if (!kalmite_is_finite_real(n + n * n, belief) || !kalmite_is_finite_real(m, s)) {
        return KALMITE_OVERFLOW;
    }
    kalmite_remember_real(n, P, low, U);
    kalmite_sensitivity_real(n, m, call->H, r, work);
    int safe = kalmite_can_leave_real(n, m, work, r, call->z, s, P, D);
    *form = safe ? KALMITE_PLAIN : KALMITE_FACTORED;
    return KALMITE_OK;
}

/* Store H, R and z of independent readings that say the same as these correlated ones. */
KALMITE_SHARED void kalmite_separate_real(int n, int m, const real *H, const real *R,
    const real *z, real *white)
{
    real *white_H = white, *L = white_H + m * n, *white_z = L + m * m, *r = white_z + m;
    kalmite_copy_real(m * n, H, white_H);
    kalmite_copy_real(m * m, R, L);
    kalmite_decorrelate_real(n, m, z, L, white_H, r);
    kalmite_substitute_real(m, L, r, z, white_z);
    for (int i = 0; i < m; i++) {
        L[i * m + i] = r[i];
        if (!KALMITE_IS_READ(z[i])) {
            kalmite_clear_real(n, white_H + i * n);
        }
    }
}

/* Give a call independent readings, kept in `white`. */
KALMITE_INLINE void kalmite_whiten_real(kalmite_call_real *call, real *white)
{
    kalmite_separate_real(call->n, call->m, call->H, call->R, call->z, white);
    call->H = white;
    call->R = call->H + call->m * call->n;
    call->z = call->R + call->m * call->m;
}

/* Copy a filter's arrays into a belief. */
KALMITE_SHARED void kalmite_pack_real(int n, const real *x, const real *P, const real *memory,
    real *belief)
{
    kalmite_copy_real(n, x, belief);
    kalmite_copy_real(n * n, P, belief + n);
    kalmite_copy_real(KALMITE_MEMORY(n), memory, belief + n + n * n);
}

/* Copy them back. */
KALMITE_SHARED void kalmite_unpack_real(int n, const real *belief, real *x, real *P, real *memory)
{
    kalmite_copy_real(n, belief, x);
    kalmite_copy_real(n * n, belief + n, P);
    kalmite_copy_real(KALMITE_MEMORY(n), belief + n + n * n, memory);
}

/* Make a careful step on a copy of a filter, and keep the copy if all went well. */
KALMITE_SHARED kalmite_status kalmite_on_copy_real(const kalmite_call_real *call, real *work,
    real *x, real *P, real *memory, int *form)
{
    const int n = call->n;
    kalmite_pack_real(n, x, P, memory, work);
    kalmite_status status = kalmite_careful_real(call, work + KALMITE_BELIEF(n), work, form);
    if (status == KALMITE_OK) {
        kalmite_unpack_real(n, work, x, P, memory);
    }
    return status;
}

/* Whether C is a covariance. work holds 2 n + 2 rows, and C may be its first n. */
KALMITE_SHARED int kalmite_is_covariance_real(int n, const real *C, real *work)
{
    real *rest = work + n * n;
    if (!kalmite_is_symmetric_real(n, C)) {
        return 0;
    }
    kalmite_split_real(n, C, rest, work, rest + n * n + n);
    return kalmite_was_semidefinite_real(n, rest);
}

/* Whether R is a covariance, apart from what belongs to missing readings. */
KALMITE_SHARED int kalmite_is_noise_real(int m, const real *R, const real *z, real *work)
{
    for (int i = 0; i < m; i++) {
        for (int j = 0; j < m; j++) {
            work[i * m + j] = KALMITE_IS_READ(z[i]) && KALMITE_IS_READ(z[j]) ? R[i * m + j] : 0;
        }
    }
    return kalmite_is_covariance_real(m, work, work);
}

/* Whether the matrices of a call with independent readings are valid. */
KALMITE_SHARED int kalmite_is_valid_real(const kalmite_call_real *call, real *work)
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
        kalmite_is_covariance_real(n, call->Q, work));
}
