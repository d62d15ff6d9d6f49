/* Try on padded copies, then keep. */
KALMITE_INLINE int kalmite_quick_wide_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *low, real *parts)
{
    const int n = call->n, m = call->m, row = KALMITE_STRIDE(real, n);
    real *x_next = work, *P_next = x_next + row, *old_x = P_next + n * row, *old_P = old_x + row;
    real *F = old_P + n * row, *Q = F + n * row, *H = Q + n * row, *weights = H + m * row;
    real *rest = weights + row, *r = rest + (n + 3) * row, *s = r + m;
    real danger = 0, nis = 0;
    kalmite_pad_real(n, 1, parts ? parts : x, 0, 1, call->F ? old_x : x_next);
    kalmite_pad_real(n, n, P, n, 1, call->F ? old_P : P_next);
    if (call->F) {
        kalmite_pad_real(n, n, call->F, 1, n, F);
        kalmite_pad_real(n, n, call->Q, n, 1, Q);
        kalmite_predict_wide_real(n, F, Q, old_x, old_P, rest, x_next, P_next);
        kalmite_control_sized_real(n, call->controls, call->B, call->u, x_next);
    }
    if (m > 0) {
        kalmite_pad_real(n, m, call->H, n, 1, H);
        kalmite_diagonal_sized_real(m, call->R, r);
        kalmite_sensitivity_wide_real(n, m, H, r, weights);
        danger = kalmite_risk_wide_real(n, weights, P_next);
        nis = kalmite_update_wide_real(n, m, H, r, call->z, rest, x_next, P_next, s);
    }
    kalmite_unpad_real(n, P_next, old_P);
    return kalmite_keep_flat_real(call, danger, nis, x_next, old_P, rest, x, P, low, parts);
}
