/* Try on padded copies, then keep. */
KALMITE_INLINE int kalmite_try_joseph_wide_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *lowest, real *carries)
{
    const int n = call->n, m = call->m, row = KALMITE_STRIDE(real, n);
    real *x_next = work, *P_next = x_next + row, *P_old = P_next + n * row;
    real *F = P_old + n * row, *Q = F + n * row, *H = Q + n * row, *weights = H + m * row;
    real *rest = weights + 2 * row, *r = rest + (n + 3) * row;
    real s[16]; /* apart from work, so that the compiler sees that nothing reads it */
    real *nominal = carries ? weights + row : NULL, *offset = NULL, nis;
    const real *x_old = carries ? carries : x;
    int taken;
    if (carries) {
        kalmite_load_carries_flat_real(n, x, lowest + KALMITE_BEFORE_CARRIES(n), carries);
    }
    kalmite_pad_real(n, n, P, n, 1, call->F ? P_old : P_next);
    if (call->F) {
        kalmite_pad_real(n, n, call->F, 1, n, F);
        kalmite_pad_real(n, n, call->Q, n, 1, Q);
        if (nominal) {
            kalmite_transform_wide_real(n, n, F, x, nominal);
        }
        if (kalmite_make_offset_flat_real(call, x, nominal, rest)) {
            offset = rest + (n + 2) * row;
            kalmite_pad_real(n, 1, rest, 0, 1, offset);
        }
    } else { /* the step is in place */
        kalmite_pad_real(n, 1, x_old, 0, 1, x_next);
        x_old = x_next;
        if (nominal) {
            kalmite_pad_real(n, 1, x, 0, 1, nominal);
        }
    }
    if (m > 0) {
        kalmite_pad_real(n, m, call->H, n, 1, H);
        kalmite_diagonal_sized_real(m, call->R, r);
        kalmite_sensitivity_wide_real(n, m, H, r, weights);
    }
    const real error_gain = kalmite_joseph_step_wide_real(n, m, call->F ? F : NULL, Q, offset, H, r,
        call->z, weights, nominal, x_old, call->F ? P_old : P_next, rest, rest, NULL, x_next,
        P_next, NULL, NULL, s, &taken, &nis);
    kalmite_unpad_real(n, P_next, P_old);
    return kalmite_keep_joseph_flat_real(call, error_gain, nis, taken, nominal, x_next, P_old, rest,
        x, P, lowest);
}
