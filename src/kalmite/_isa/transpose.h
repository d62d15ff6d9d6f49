/* Transposes a square of doubles that is one vector a side, without leaving the registers. */
#include "kalmite/kernels/target.h"

#if defined(__clang__)
#define KALMITE_PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define KALMITE_PICK(a, b, ...) __builtin_shuffle(a, b, (kalmite_mask){__VA_ARGS__})
#endif

/* The even and the odd entries of two vectors laid end to end. */
#if KALMITE_WIDTH == 8
#define KALMITE_EVEN(a, b) KALMITE_PICK(a, b, 0, 2, 4, 6, 8, 10, 12, 14)
#define KALMITE_ODD(a, b) KALMITE_PICK(a, b, 1, 3, 5, 7, 9, 11, 13, 15)
#elif KALMITE_WIDTH == 2
#define KALMITE_EVEN(a, b) KALMITE_PICK(a, b, 0, 2)
#define KALMITE_ODD(a, b) KALMITE_PICK(a, b, 1, 3)
#endif

/* Rows of `in` lie `down` doubles apart, and rows of `out` lie `across` apart. */
static CYTHON_INLINE void kalmite_transpose(const double *in, int down, double *out, int across)
{
    kalmite_vector v[KALMITE_WIDTH];
    for (int i = 0; i < KALMITE_WIDTH; i++) v[i] = *(const kalmite_vector *)(in + i * down);
#if KALMITE_WIDTH == 4 /* AVX2 has no single instruction for the even entries */
    kalmite_vector a = KALMITE_PICK(v[0], v[2], 0, 1, 4, 5), b = KALMITE_PICK(v[1], v[3], 0, 1, 4, 5);
    kalmite_vector c = KALMITE_PICK(v[0], v[2], 2, 3, 6, 7), d = KALMITE_PICK(v[1], v[3], 2, 3, 6, 7);
    v[0] = KALMITE_PICK(a, b, 0, 4, 2, 6), v[1] = KALMITE_PICK(a, b, 1, 5, 3, 7);
    v[2] = KALMITE_PICK(c, d, 0, 4, 2, 6), v[3] = KALMITE_PICK(c, d, 1, 5, 3, 7);
#elif KALMITE_WIDTH > 1 /* each round moves one bit from the column's index to the row's */
    for (int round = 1; round < KALMITE_WIDTH; round *= 2) {
        kalmite_vector next[KALMITE_WIDTH];
        for (int i = 0; i < KALMITE_WIDTH / 2; i++) {
            next[i] = KALMITE_EVEN(v[2 * i], v[2 * i + 1]);
            next[i + KALMITE_WIDTH / 2] = KALMITE_ODD(v[2 * i], v[2 * i + 1]);
        }
        for (int i = 0; i < KALMITE_WIDTH; i++) v[i] = next[i];
    }
#endif
    for (int i = 0; i < KALMITE_WIDTH; i++) *(kalmite_vector *)(out + i * across) = v[i];
}

#if KALMITE_WIDTH > 1
#define kalmite_prefetch(address) __builtin_prefetch(address)
#else
#define kalmite_prefetch(address) ((void)0)
#endif
