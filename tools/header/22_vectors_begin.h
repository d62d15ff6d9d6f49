/* == The Joseph step in vectors ================================================================

   On a desktop processor a dense step is faster on rows that are padded with zeros to whole
   vectors. That is the "wide" style. */

#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__) && \
    (defined(__SSE2__) || defined(__aarch64__))
#ifdef __AVX__
#define KALMITE_VECTOR_BYTES 32
#else
#define KALMITE_VECTOR_BYTES 16
#endif
#define KALMITE_WIDTH_float (KALMITE_VECTOR_BYTES / 4)
#define KALMITE_WIDTH_double (KALMITE_VECTOR_BYTES / 8)
#define KALMITE_STRIDE(T, n) (((n) + KALMITE_WIDTH_##T - 1) & -KALMITE_WIDTH_##T)
#define KALMITE_WORK(T, name, n, m) \
    T name[(5 * (n) + (m) + 6) * KALMITE_STRIDE(T, n) + (m)] \
        __attribute__((__aligned__(KALMITE_VECTOR_BYTES)))
