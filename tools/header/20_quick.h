/* == The quick path ============================================================================

   A step on plain P, in Joseph form, compiled into each filter for its own sizes. The kernels come
   in two styles: "flat" unrolls every loop, and "sized" only the loops along a row. */

/* Try a step on plain P, and keep it only if it is sure to have kept its digits. Returns whether
   it did. Only R's diagonal is read. */
KALMITE_INLINE int kalmite_quick_STYLE_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *low)
{
    const int n = call->n, m = call->m;
    real *x_next = work, *P_next = x_next + n, *row = P_next + n * n;
    real *r = row + n, *s = r + m, *rest = s + m;
    real danger = 0, nis = 0;
    if (call->F) {
        kalmite_predict_STYLE_real(n, call->F, call->Q, x, P, rest, x_next, P_next);
        kalmite_control_STYLE_real(n, call->controls, call->B, call->u, x_next);
    } else {
        kalmite_copy_STYLE_real(n, x, x_next);
        kalmite_copy_rows_STYLE_real(n, n, P, P_next);
    }
    if (m > 0) {
        kalmite_diagonal_STYLE_real(m, call->R, r);
        kalmite_sensitivity_STYLE_real(n, m, call->H, r, row);
        danger = kalmite_risk_STYLE_real(n, row, P_next);
        nis = kalmite_update_STYLE_real(n, m, call->H, r, call->z, rest, x_next, P_next, s);
    }
    if (!kalmite_is_sound_STYLE_real(n, danger, KALMITE_LIMIT_real, x_next, P_next)) {
        return 0;
    }
    if (call->F && (m == 0 || kalmite_has_gap_STYLE_real(m, call->z))) {
        if (kalmite_growth_STYLE_real(n, low, P, P_next, row) > 0) {
            return 0;
        }
        kalmite_copy_STYLE_real(n, row, low);
    }
    kalmite_copy_STYLE_real(n, x_next, x);
    kalmite_copy_rows_STYLE_real(n, n, P_next, P);
    if (call->nis) {
        *call->nis = nis;
    }
    return 1;
}
