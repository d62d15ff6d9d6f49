/* Keep what was tried if it passes every test, and return whether it did. work holds one row.
   x_next is measured from `nominal`, unless that is NULL. `taken` components were present. */
KALMITE_INLINE int kalmite_keep_joseph_STYLE_real(const kalmite_call_real *call, real error_gain,
    real nis, int taken, real *nominal, real *x_next, const real *P_next, real *work, real *x,
    real *P, real *lowest)
{
    const int n = call->n;
    if (nominal) {
        kalmite_add_nominal_STYLE_real(n, nominal, x_next);
    }
    if (call->controls > 0 && !kalmite_is_finite_STYLE_real(call->controls, call->u)) {
        return 0;
    }
    if (!kalmite_is_accurate_STYLE_real(n, error_gain, KALMITE_LIMIT_real, x_next, P_next)) {
        return 0;
    }
    if (call->distance && !(nis <= *call->distance)) {
        return 0;
    }
    const int is_gap = call->m == 0 || taken < call->m;
    if (call->F && is_gap && kalmite_has_grown_STYLE_real(n, P, P_next, work, lowest)) {
        return 0;
    }
    if (KALMITE_IS_LARGE(n)) {
        kalmite_copy_real(n, x_next, x);
        kalmite_copy_real(n * n, P_next, P);
    } else {
        kalmite_copy_STYLE_real(n, x_next, x);
        kalmite_copy_rows_STYLE_real(n, n, P_next, P);
    }
    if (nominal) {
        kalmite_copy_STYLE_real(n, nominal, lowest + KALMITE_BEFORE_CARRIES(n));
    }
    if (call->distance) {
        *call->distance = nis;
    }
    return 1;
}

/* Store the offset of a predict, and return it, or NULL if there is none. It is B u and, unless
   `nominal` is NULL, the drift that is split from the F x there. */
KALMITE_INLINE real *kalmite_make_offset_STYLE_real(const kalmite_call_real *call, const real *x,
    real *nominal, real *offset)
{
    if (!call->F || (!nominal && call->controls == 0)) {
        return NULL;
    }
    if (nominal) {
        kalmite_split_drift_STYLE_real(call->n, call->F, x, nominal, offset);
    } else {
        kalmite_clear_STYLE_real(call->n, offset);
    }
    kalmite_control_STYLE_real(call->n, call->controls, call->B, call->u, offset);
    return offset;
}

/* Try, then keep. `carries` has room for two rows, or is NULL if x is to carry nothing.
   The offset and the weights must outlast the predict, so each has its own place in work. */
KALMITE_INLINE int kalmite_try_joseph_STYLE_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *lowest, real *carries)
{
    const int n = call->n, m = call->m;
    real *x_next = work, *offset = x_next + n, *r = offset + n, *weights = r + m;
    real *s = weights; /* which the step has read by the time that it stores s */
    real *rest = weights + KALMITE_MAX(n, m), *P_next = work + KALMITE_JOSEPH_WORK(n, m) - n * n;
    real *nominal = carries ? carries + n : NULL, nis;
    int taken;
    if (carries) {
        kalmite_load_carries_STYLE_real(n, x, lowest + KALMITE_BEFORE_CARRIES(n), carries);
        if (call->F) {
            kalmite_transform_STYLE_real(n, n, call->F, x, nominal);
        } else {
            kalmite_copy_STYLE_real(n, x, nominal);
        }
    }
    offset = kalmite_make_offset_STYLE_real(call, x, nominal, offset);
    if (m > 0) {
        kalmite_diagonal_STYLE_real(m, call->R, r);
        if (KALMITE_IS_LARGE(n)) {
            kalmite_sensitivity_real(n, m, call->H, r, weights);
        } else {
            kalmite_sensitivity_STYLE_real(n, m, call->H, r, weights);
        }
    }
    const real error_gain = kalmite_joseph_step_STYLE_real(n, m, call->F, call->Q, offset, call->H,
        r, call->z, weights, nominal, carries ? carries : x, P, rest, rest, NULL, x_next, P_next,
        NULL, NULL, s, &taken, &nis);
    return kalmite_keep_joseph_STYLE_real(call, error_gain, nis, taken, nominal, x_next, P_next,
        rest, x, P, lowest);
}
