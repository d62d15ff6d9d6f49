/* == The gate ==================================================================================

   Each component of a sensor keeps its own run of rejections, so that where z has gaps, the good
   values of a fast component never keep a slow one locked out. */

/* A gate's limit for this measurement. By default it is the 99.9% point of chi-squared. */
KALMITE_INLINE real kalmite_gate_limit_real(real given, int m, const real *z)
{
    static const long millionths[] = {
        0,        10827566, 13815511, 16266236, 18466827, 20515006, 22457744, 24321886, 26124482,
        27877165, 29588298, 31264134, 32909490, 34528179, 36123274, 37697298, 39252355};
    int present = 0;
    if (given != 0) {
        return given;
    }
    for (int i = 0; i < m; i++) {
        present += KALMITE_IS_PRESENT(z[i]);
    }
    return m <= 16 ? (real)millionths[present] / 1000000 : -1;
}

/* Count an update that did not pass, and take it after all if the gate gives way. Returns whether
   it did. work holds KALMITE_GATE_WORK numbers. */
KALMITE_SHARED int kalmite_gives_way_real(kalmite_call_real call, real limit, real patience,
    const int *reads, int contested, real *runs, real *work, real *belief, int *form)
{
    const int n = call.n, m = call.m, size = kalmite_run_size_real(n);
    const real *P = belief + n;
    real *jump = work, *variances = jump + n, *PH = variances + n;
    real *hPh = PH + m * n, *r = hPh + m, *y = r + m;
    for (int j = 0; j < n; j++) {
        variances[j] = P[j * n + j];
    }
    for (int i = 0; i < m; i++) {
        const real *h = call.H + i * n;
        kalmite_transform_real(n, n, P, h, PH + i * n);
        hPh[i] = KALMITE_MAX(kalmite_inner_real(n, h, PH + i * n, 0), 0);
        r[i] = call.R[i * m + i];
        y[i] = call.z[i] - kalmite_inner_real(n, h, belief, 0);
    }
    const int verdict = kalmite_judge_real(n, m, call.H, PH, hPh, r, y, variances, reads, contested,
        limit, patience, runs, jump);
    if (verdict == KALMITE_GATE_REJECT) {
        return 0;
    }
    const real *z = call.z;
    real *F = jump + n, *Q = F + n * n, *white = Q + n * n, *rest = white + KALMITE_WHITE(n, m);
    kalmite_whiten_real(&call, white);
    if (verdict == KALMITE_GATE_JUMP && kalmite_is_finite_real(n, jump)) {
        /* The jump is the noise of a predict that moves nothing. */
        kalmite_call_real widened = call;
        kalmite_clear_real(2 * n * n, F);
        for (int j = 0; j < n; j++) {
            F[j * n + j] = 1;
            Q[j * n + j] = jump[j];
        }
        widened.F = F;
        widened.Q = Q;
        widened.distance = &limit;
        if (kalmite_try_ud_real(&widened, rest, belief, form) == KALMITE_OK) {
            for (int i = 0; i < m; i++) {
                if (KALMITE_IS_PRESENT(z[i])) {
                    kalmite_clear_real(size, runs + i * size);
                }
            }
            return 1;
        }
    }
    call.distance = NULL;
    return kalmite_try_ud_real(&call, rest, belief, form) == KALMITE_OK;
}
