/* Try on padded copies, then keep. */
KALMITE_INLINE int kalmite_quick_wide_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *low, real *carries)
{
    const int n = call->n, m = call->m, row = KALMITE_STRIDE(real, n);
    const real *start = carries ? carries : x;
    real *x_next = work, *P_next = x_next + row, *old_P = P_next + n * row;
    real *F = old_P + n * row, *Q = F + n * row, *H = Q + n * row, *weights = H + m * row;
    real *rest = weights + 2 * row, *r = rest + (n + 3) * row;
    real *base = carries ? weights + row : NULL, danger = 0, nis = 0;
    int complete = 0;
    if (carries) {
        kalmite_load_carries_flat_real(n, x, low + KALMITE_BEFORE_CARRIES(n), carries);
    }
    kalmite_pad_real(n, n, P, n, 1, call->F ? old_P : P_next);
    if (call->F) {
        kalmite_pad_real(n, n, call->F, 1, n, F);
        kalmite_pad_real(n, n, call->Q, n, 1, Q);
        kalmite_predict_wide_real(n, F, Q, start, old_P, rest, x_next, P_next);
        if (base) {
            kalmite_transform_wide_real(n, n, F, x, base);
            kalmite_shift_base_flat_real(n, call->F, x, carries, base, x_next);
        }
        kalmite_control_sized_real(n, call->controls, call->B, call->u, x_next);
    } else {
        kalmite_pad_real(n, 1, start, 0, 1, x_next);
        if (base) {
            kalmite_pad_real(n, 1, x, 0, 1, base);
        }
    }
    if (m > 0) {
        kalmite_pad_real(n, m, call->H, n, 1, H);
        kalmite_diagonal_sized_real(m, call->R, r);
        kalmite_sensitivity_wide_real(n, m, H, r, weights);
        danger = kalmite_update_error_gain_wide_real(n, weights, P_next);
        complete = kalmite_update_from_wide_real(n, m, H, r, call->z, base, rest, x_next, P_next,
            &nis);
    }
    kalmite_unpad_real(n, P_next, old_P);
    return kalmite_keep_flat_real(call, danger, nis, complete, base, x_next, old_P, rest, x, P, low);
}
