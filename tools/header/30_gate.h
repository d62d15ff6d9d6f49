/* == The gate ==================================================================================

   Each component of a sensor keeps its own counts, so that where z has gaps, the good readings of
   a fast component never keep a slow one locked out. */

/* A gate's limit for these readings. By default it is the 99.9% point of chi-squared. */
KALMITE_INLINE real kalmite_limit_real(real given, int m, const real *z)
{
    static const long millionths[] = {
        0,        10827566, 13815511, 16266236, 18466827, 20515006, 22457744, 24321886, 26124482,
        27877165, 29588298, 31264134, 32909490, 34528179, 36123274, 37697298, 39252355};
    int read = 0;
    if (given != 0) {
        return given;
    }
    for (int i = 0; i < m; i++) {
        read += KALMITE_IS_READ(z[i]);
    }
    return m <= 16 ? (real)millionths[read] / 1000000 : -1;
}

/* Count a rejected update, and say whether it is time to recover. work holds m numbers, then what
   kalmite_whiten and kalmite_on_copy need. The filter is only read. */
KALMITE_SHARED int kalmite_must_recover_real(kalmite_call_real call, real limit, real *work,
    real *belief, int form, int *counts, real *previous)
{
    const int n = call.n, m = call.m;
    real *moved = work, *white = moved + m, apart = -1; /* a limit that nothing passes */
    int recover = 0;
    for (int i = 0; i < m; i++) {
        moved[i] = call.z[i];
        if (KALMITE_IS_READ(moved[i])) {
            kalmite_recentre_real(n, 1, call.H + i * n, call.z + i, belief, previous + i, moved + i);
        }
    }
    const real *z = call.z;
    call.z = moved;
    call.distance = &apart;
    kalmite_whiten_real(&call, white);
    if (kalmite_on_copy_real(&call, white + KALMITE_WHITE(n, m), belief, &form) !=
        KALMITE_REJECTED) {
        apart = 3 * limit;
    }
    for (int i = 0; i < m; i++) {
        if (KALMITE_IS_READ(z[i])) {
            recover |= kalmite_count_rejection_real(apart, limit, counts + 2 * i);
        }
    }
    return recover;
}

/* Widen P by d, then take in the readings. If that overflows, nothing changes. */
KALMITE_SHARED int kalmite_recover_real(kalmite_call_real call, real d, real *work, real *belief,
    int *form)
{
    const int n = call.n, m = call.m;
    real *wide = work, *wide_P = wide + n, *low = wide_P + n * n, *D = low + n, *U = D + n;
    real *white = wide + KALMITE_BELIEF(n), *rest = white + KALMITE_WHITE(n, m);
    int wide_form = *form;
    kalmite_copy_real(KALMITE_BELIEF(n), belief, wide);
    if (wide_form == KALMITE_FACTORED && !kalmite_is_remembered_real(n, wide_P, low, U)) {
        wide_form = KALMITE_UNCHECKED;
    }
    kalmite_widen_real(n, n, d, wide_P);
    kalmite_widen_real(n, 1, d, D);
    kalmite_remember_real(n, wide_P, low, U);
    call.distance = NULL;
    kalmite_whiten_real(&call, white);
    if (kalmite_careful_real(&call, rest, wide, &wide_form) != KALMITE_OK) {
        return 0;
    }
    kalmite_copy_real(KALMITE_BELIEF(n), wide, belief);
    *form = wide_form;
    return 1;
}
