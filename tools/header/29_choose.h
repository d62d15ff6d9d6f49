/* Whether a call is short enough for straight-line code. The compiler works this out. */
KALMITE_INLINE int kalmite_is_short_real(const kalmite_call_real *call)
{
    const int n = call->n, m = call->m;
    if (n > 12 || m > 12 || call->controls > 12) {
        return 0;
    }
    int F_terms = call->F ? kalmite_count_nonzeros_flat_real(n, n, call->F) : 0;
    int H_terms = kalmite_count_nonzeros_flat_real(m, n, call->H);
    return n * (2 * F_terms + 3 * H_terms + 3 * m * n / 2) <= KALMITE_FLAT_LIMIT;
}

/* Whether the compiler knows most of a short call's F and H to be zeros. */
KALMITE_INLINE int kalmite_is_sparse_real(const kalmite_call_real *call)
{
    const int n = call->n, m = call->m, rows = (call->F ? n : 0) + m;
    if (!kalmite_is_short_real(call)) {
        return 0;
    }
    int F_terms = call->F ? kalmite_count_nonzeros_flat_real(n, n, call->F) : 0;
    return 2 * (F_terms + kalmite_count_nonzeros_flat_real(m, n, call->H)) <= rows * n;
}

/* The Joseph step, in the style that suits the call. The user may have written to P or Q. */
KALMITE_INLINE int kalmite_try_joseph_real(const kalmite_call_real *call, real *work, real *x,
    real *P, real *lowest, real *carries)
{
    const int n = call->n;
    if (KALMITE_IS_LARGE(n) ? kalmite_has_negative_real(n, P) :
        n <= 4 ? kalmite_has_negative_flat_real(n, P) : kalmite_has_negative_sized_real(n, P)) {
        return 0;
    }
    /* Unrolled, this costs nothing for a constant Q. */
    if (call->F && (n <= 12 ? kalmite_has_negative_flat_real(n, call->Q) :
        kalmite_has_negative_sized_real(n, call->Q))) {
        return 0;
    }
#ifdef KALMITE_VECTOR_BYTES
    if ((n > 4 || (n == 4 && sizeof(real) == 4)) && n <= 16 &&
        call->m <= 16 && call->controls <= 16 &&
        !kalmite_is_sparse_real(call)) {
        return kalmite_try_joseph_wide_real(call, work, x, P, lowest, carries);
    }
#endif
    if (kalmite_is_short_real(call)) {
        return kalmite_try_joseph_flat_real(call, work, x, P, lowest, carries);
    }
    return kalmite_try_joseph_sized_real(call, work, x, P, lowest, carries);
}

/* Whether the components of a call must be separated. For a constant R this costs nothing. */
KALMITE_INLINE int kalmite_needs_whitening_real(const kalmite_call_real *call)
{
    if (call->m <= 12) {
        return kalmite_is_correlated_flat_real(call->m, call->R);
    }
    return kalmite_is_correlated_real(call->m, call->R);
}
