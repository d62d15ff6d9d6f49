/* == Carried rounding errors ===================================================================

   A change of under half a unit in the last place is lost when it is added to a number. A float
   filter with a small gain would stop short of z, and a slow target would stand still.
   So each entry of x has a carry, which takes its rounding error to the next sum (Kahan 1965). */

/* v, where the compiler cannot see how it was made, if that costs nothing. */
KALMITE_INLINE real kalmite_opaque_real(real v)
{
#ifdef KALMITE_REGISTER_real
    __asm__("" : KALMITE_REGISTER_real(v));
#endif
    return v;
}

/* v, as a number that the compiler cannot regroup, or it might find every carry to be zero. */
KALMITE_INLINE real kalmite_rounded_real(real v)
{
#if defined(__GNUC__) && __GNUC__ >= 12 && !defined(__clang__) && \
    !defined(__ASSOCIATIVE_MATH__) && __FLT_EVAL_METHOD__ == 0
    return v; /* this compiler would say so if it regrouped sums */
#elif defined(KALMITE_REGISTER_real)
    return kalmite_opaque_real(v);
#else
    volatile real stored = v;
    return stored;
#endif
}

/* The carry of x, or zero if it is too large to be one: then the user has written to x. */
KALMITE_INLINE real kalmite_carried_real(real x, real carry)
{
    return KALMITE_LIKELY(kalmite_rounded_real(x + carry) == x) ? carry : 0;
}

/* base + change. What rounding leaves out is stored as the carry. */
KALMITE_INLINE real kalmite_add_change_real(real base, real change, real *carry)
{
    const real whole = kalmite_rounded_real(change), sum = kalmite_rounded_real(base + whole);
    *carry = whole - kalmite_rounded_real(sum - base);
    return sum;
}

/* Whether f x is better made as x + (f - 1) x. In this range f - 1 is exact. */
KALMITE_INLINE int kalmite_persists_real(real f)
{
    return KALMITE_MAGNITUDE_real(f - 1) < (real)0.5;
}
