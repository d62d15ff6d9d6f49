/* Keep what was tried if it passes every test, and return whether it did. work holds one row.
   x_next is measured from `base`, unless that is NULL. `complete` is 0 in a gap. */
KALMITE_INLINE int kalmite_keep_STYLE_real(const kalmite_call_real *call, real danger, real nis,
    int complete, real *base, real *x_next, const real *P_next, real *work, real *x, real *P,
    real *low)
{
    const int n = call->n;
    if (base) {
        kalmite_add_base_STYLE_real(n, base, x_next);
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
    if (call->F && !complete && kalmite_has_grown_STYLE_real(n, P, P_next, work, low)) {
        return 0;
    }
    if (KALMITE_IS_LARGE(n)) {
        kalmite_copy_real(n, x_next, x);
        kalmite_copy_real(n * n, P_next, P);
    } else {
        kalmite_copy_STYLE_real(n, x_next, x);
        kalmite_copy_rows_STYLE_real(n, n, P_next, P);
    }
    if (base) {
        kalmite_copy_STYLE_real(n, base, low + KALMITE_BEFORE_CARRIES(n));
    }
    if (call->distance) {
        *call->distance = nis;
    }
    return 1;
}

/* Try, then keep. `carries` has room for two rows, or is NULL if x is to carry nothing. */
KALMITE_INLINE int kalmite_quick_STYLE_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *low, real *carries)
{
    const int n = call->n, m = call->m;
    const real *start = carries ? carries : x;
    real *x_next = work, *r = x_next + n, *rest = r + m, *base = carries ? carries + n : NULL;
    real *P_next = work + KALMITE_QUICK_WORK(n, m) - n * n, danger = 0, nis = 0;
    int complete = 0;
    if (carries) {
        kalmite_load_carries_STYLE_real(n, x, low + KALMITE_BEFORE_CARRIES(n), carries);
    }
    if (call->F) {
        kalmite_predict_STYLE_real(n, call->F, call->Q, start, P, rest, x_next, P_next);
        if (base) {
            kalmite_transform_STYLE_real(n, n, call->F, x, base);
            kalmite_shift_base_STYLE_real(n, call->F, x, carries, base, x_next);
        }
        kalmite_control_STYLE_real(n, call->controls, call->B, call->u, x_next);
    } else {
        kalmite_copy_STYLE_real(n, start, x_next);
        if (base) {
            kalmite_copy_STYLE_real(n, x, base);
        }
        kalmite_copy_rows_STYLE_real(n, n, P, P_next);
    }
    if (m > 0) {
        kalmite_diagonal_STYLE_real(m, call->R, r);
        danger = KALMITE_IS_LARGE(n) ? kalmite_exposure_real(n, m, call->H, r, P_next) :
            kalmite_exposure_STYLE_real(n, m, call->H, r, P_next);
        complete = kalmite_update_from_STYLE_real(n, m, call->H, r, call->z, base, rest, x_next,
            P_next, &nis);
    }
    return kalmite_keep_STYLE_real(call, danger, nis, complete, base, x_next, P_next, rest, x, P,
        low);
}
