typedef real kalmite_vector_real __attribute__((__vector_size__(KALMITE_VECTOR_BYTES)));

/* c in every entry. */
KALMITE_INLINE kalmite_vector_real kalmite_spread_real(real c)
{
    const kalmite_vector_real zeros = {0};
    return c - zeros;
}

/* The sum of the entries, in pairs so that the chain is short. */
KALMITE_INLINE real kalmite_total_real(kalmite_vector_real v)
{
    real sum = v[0] + v[1];
    KALMITE_UNROLL for (int k = 2; k < KALMITE_WIDTH_real; k += 2) {
        sum += v[k] + v[k + 1];
    }
    return sum;
}

/* Pad `count` rows of n, whose entries lie at A[i * down + k * across]. */
KALMITE_INLINE void kalmite_pad_real(int n, int count, const real *A, int down, int across,
    real *out)
{
    const int width = KALMITE_WIDTH_real, vectors = KALMITE_STRIDE(real, n) / width;
    KALMITE_UNROLL for (int i = 0; i < count; i++) {
        KALMITE_UNROLL for (int j = 0; j < vectors; j++) {
            kalmite_vector_real v = {0};
            if (across == 1 && (j + 1) * width <= n) {
                __builtin_memcpy(&v, A + i * down + j * width, sizeof v);
            } else {
                KALMITE_UNROLL for (int k = 0; k < width; k++) {
                    v[k] = j * width + k < n ? A[i * down + (j * width + k) * across] : 0;
                }
            }
            ((kalmite_vector_real *)out)[i * vectors + j] = v;
        }
    }
}

/* Take the lower triangle of padded rows as a whole symmetric matrix. */
KALMITE_INLINE void kalmite_unpad_real(int n, const real *A, real *out)
{
    KALMITE_UNROLL for (int i = 0; i < n; i++) {
        KALMITE_UNROLL for (int j = 0; j <= i; j++) {
            out[i * n + j] = out[j * n + i] = A[i * KALMITE_STRIDE(real, n) + j];
        }
    }
}
