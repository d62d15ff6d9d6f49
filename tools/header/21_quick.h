/* Store the next x and P, and y' S^-1 y. Returns how much rounding errors may have grown. */
KALMITE_INLINE real kalmite_try_STYLE_real(const kalmite_call_real *call, const real *x,
    const real *P, real *work, real *x_next, real *P_next, real *nis)
{
    const int n = call->n, m = call->m;
    real *r = work, *s = r + m, *rest = s + m;
    real danger = 0;
    if (call->F) {
        kalmite_predict_STYLE_real(n, call->F, call->Q, x, P, rest, x_next, P_next);
        kalmite_control_STYLE_real(n, call->controls, call->B, call->u, x_next);
    } else {
        kalmite_copy_STYLE_real(n, x, x_next);
        kalmite_copy_rows_STYLE_real(n, n, P, P_next);
    }
    if (m > 0) {
        kalmite_diagonal_STYLE_real(m, call->R, r);
        danger = KALMITE_IS_LARGE(n) ? kalmite_exposure_real(n, m, call->H, r, P_next) :
            kalmite_exposure_STYLE_real(n, m, call->H, r, P_next);
        *nis = kalmite_update_STYLE_real(n, m, call->H, r, call->z, rest, x_next, P_next, s);
    }
    return danger;
}

/* Keep what was tried if it passes every test, and return whether it did. work holds one row.
   `parts` is NULL, or holds what kalmite_cut_state made of x: then only its carries were tried. */
KALMITE_INLINE int kalmite_keep_STYLE_real(const kalmite_call_real *call, real danger, real nis,
    real *x_next, const real *P_next, real *work, real *x, real *P, real *low, real *parts)
{
    const int n = call->n, m = call->m;
    if (parts) {
        kalmite_join_state_STYLE_real(n, parts, x_next);
    }
    if (call->controls > 0 && !kalmite_is_finite_STYLE_real(call->controls, call->u)) {
        return 0;
    }
    if (!kalmite_is_sound_STYLE_real(n, danger, KALMITE_LIMIT_real, x_next, P_next)) {
        return 0;
    }
    if (call->distance && !(nis <= *call->distance)) {
        return 0;
    }
    if (call->F && (m == 0 || kalmite_has_gap_STYLE_real(m, call->z))) {
        if (kalmite_has_grown_STYLE_real(n, P, P_next, work, low)) {
            return 0;
        }
    }
    if (KALMITE_IS_LARGE(n)) {
        kalmite_copy_real(n, x_next, x);
        kalmite_copy_real(n * n, P_next, P);
    } else {
        kalmite_copy_STYLE_real(n, x_next, x);
        kalmite_copy_rows_STYLE_real(n, n, P_next, P);
    }
    if (parts) {
        kalmite_copy_STYLE_real(n, parts, low + KALMITE_BEFORE_CARRIES(n));
    }
    if (call->distance) {
        *call->distance = nis;
    }
    return 1;
}

/* Try, then keep. */
KALMITE_INLINE int kalmite_quick_STYLE_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *low, real *parts)
{
    const int n = call->n;
    real *x_next = work, *P_next = work + KALMITE_QUICK_WORK(n, call->m) - n * n, nis = 0;
    const real danger = kalmite_try_STYLE_real(call, parts ? parts : x, P, x_next + n, x_next, P_next, &nis);
    return kalmite_keep_STYLE_real(call, danger, nis, x_next, P_next, x_next + n, x, P, low, parts);
}
