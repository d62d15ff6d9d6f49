/* Whether a call is short enough for straight-line code. The compiler works this out. */
KALMITE_INLINE int kalmite_is_short_real(const kalmite_call_real *call)
{
    const int n = call->n, m = call->m;
    if (n > 12 || m > 12 || call->controls > 12) {
        return 0;
    }
    int F_terms = call->F ? kalmite_count_terms_flat_real(n, n, call->F) : 0;
    int H_terms = kalmite_count_terms_flat_real(m, n, call->H);
    return n * (3 * (F_terms + m * n) / 2 + 2 * H_terms) <= KALMITE_FLAT_LIMIT;
}

/* The quick path for any R, in the style that suits the call. */
KALMITE_INLINE int kalmite_quick_real(kalmite_call_real call, real *work, real *white, real *x,
    real *P, real *low)
{
    if (call.m <= 12 ? kalmite_is_correlated_flat_real(call.m, call.R)
        : kalmite_is_correlated_real(call.m, call.R)) {
        kalmite_whiten_real(&call, white);
    }
    if (kalmite_is_short_real(&call)) {
        return kalmite_quick_flat_real(&call, work, x, P, low);
    }
    return kalmite_quick_sized_real(&call, work, x, P, low);
}
