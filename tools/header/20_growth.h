/* == The Joseph step ===========================================================================

   A step on plain P, in Joseph form, compiled into each filter for its own sizes. It is tried on a
   copy, which is kept only if it is sure to have kept its digits. The kernels come in two styles:
   "flat" unrolls every loop, and "sized" only the hottest. Only R's diagonal is read. */

/* Whether a variance has grown too far in a gap. If not, `lowest` moves on. work holds one row. */
KALMITE_INLINE int kalmite_has_grown_sized_real(int n, const real *P, const real *P_next,
    real *work, real *lowest)
{
    if (kalmite_growth_alarm_sized_real(n, lowest, P, P_next, work) > 0) {
        return 1;
    }
    kalmite_copy_real(n, work, lowest);
    return 0;
}

/* The same. Past a few states it saves flash by staying a loop, over a copy of the variances so
   that P_next can stay in registers. */
KALMITE_INLINE int kalmite_has_grown_flat_real(int n, const real *P, const real *P_next,
    real *work, real *lowest)
{
    real variances[16];
    if (n <= 4) {
        if (kalmite_growth_alarm_flat_real(n, lowest, P, P_next, work) > 0) {
            return 1;
        }
        kalmite_copy_flat_real(n, work, lowest);
        return 0;
    }
    kalmite_diagonal_flat_real(n, P_next, variances);
    for (int i = 0; i < n; i++) {
        real *variance = variances + i;
        if (kalmite_growth_alarm_flat_real(1, lowest + i, P + i * (n + 1), variance,
            variance) > 0) {
            return 1;
        }
    }
    for (int i = 0; i < n; i++) {
        lowest[i] = variances[i];
    }
    return 0;
}
