/* A build unrolls the sizes from KALMITE_SMALLEST to KALMITE_LARGEST, which CMake defines.
   KALMITE_BY_SIZE is f(n, job) for one of them, with n spelled as a literal. */
#define KALMITE_IF_SIZE(size, n, f, job)                                                           \
    KALMITE_SMALLEST <= size && size <= KALMITE_LARGEST && (n) == size ? f(size, job):
#define KALMITE_IF_FOUR(base, n, f, job)                                                           \
    KALMITE_IF_SIZE(base + 1, n, f, job) KALMITE_IF_SIZE(base + 2, n, f, job)                      \
    KALMITE_IF_SIZE(base + 3, n, f, job) KALMITE_IF_SIZE(base + 4, n, f, job)
#define KALMITE_BY_SIZE(n, f, job)                                                                 \
    (KALMITE_IF_FOUR(0, n, f, job) KALMITE_IF_FOUR(4, n, f, job) KALMITE_IF_FOUR(8, n, f, job)     \
     KALMITE_IF_FOUR(12, n, f, job) 0)
