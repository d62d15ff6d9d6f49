/* == Fixed point ===============================================================================

   For chips with no FPU. Measurements and estimates are whole counts, as an ADC gives them.
   Rounding errors are carried from step to step, so the estimate reaches a steady z exactly,
   however small the gain, and has no bias. Nothing overflows, no negative number is shifted, and
   int may have 16 bits. A filter starts from its first measurement. */

#include <stdint.h>

/* Gains from constants, as in KALMITE_Q15(0.05). The compiler does the arithmetic. */
#define KALMITE_Q15(gain) ((int32_t)((float)(gain) * 32768.0f + 0.5f))
#define KALMITE_Q26(gain) ((int32_t)((float)(gain) * 67108864.0f + 0.5f))

/* x += gain (z - x) for any int16_t, with one 32-bit multiplication. It stays within one count of
   the exact filter. Skip the step where z is missing. */
typedef struct {
    int16_t x;
    uint16_t gain, carry; /* in units of 2^-15 */
    int started;
} kalmite_exponential_fixed;

/* The gain is from 1 to KALMITE_Q15(1). */
KALMITE_FUNCTION kalmite_status kalmite_exponential_init_fixed(kalmite_exponential_fixed *kf,
                                                               int32_t gain)
{
    const kalmite_exponential_fixed fresh = {0, (uint16_t)gain, 0x4000u, 0};
    if (gain < 1 || gain > INT32_C(0x8000)) {
        return KALMITE_BAD_MODEL;
    }
    *kf = fresh;
    return KALMITE_OK;
}

/* Returns the new x, which lies between the old one and z. */
KALMITE_FUNCTION int16_t kalmite_exponential_step_fixed(kalmite_exponential_fixed *kf, int16_t z)
{
    const int32_t x = kf->started ? kf->x : z;
    /* The product is less than 2^31 in size, so adding 2^31 makes it positive. */
    const uint32_t move = (uint32_t)((z - x) * kf->gain) + kf->carry + UINT32_C(0x80000000);
    kf->x = (int16_t)(x + (int32_t)(move >> 15) - INT32_C(0x10000));
    kf->carry = (uint16_t)(move & 0x7fffu);
    kf->started = 1;
    return kf->x;
}

/* The alpha-beta filter for a z of up to 24 bits. One beyond KALMITE_FIXED_RANGE counts as
   that, and the estimate stops at twice that. With beta = 0 it is an exponential filter. */
#define KALMITE_FIXED_RANGE INT32_C(0x800000)
#define KALMITE_FIXED_MISSING INT32_MIN
#define KALMITE_FIXED_ONE (INT64_C(1) << 32)

typedef struct {
    int64_t x, v;        /* counts, and counts a step, times KALMITE_FIXED_ONE */
    int32_t alpha, beta; /* in units of 2^-26 */
    int started;
} kalmite_alpha_beta_fixed;

/* The gains come from KALMITE_Q26, with 0 < alpha < 2 and 0 <= beta < 4 - 2 alpha. */
KALMITE_FUNCTION kalmite_status kalmite_alpha_beta_init_fixed(kalmite_alpha_beta_fixed *kf,
                                                              int32_t alpha, int32_t beta)
{
    const kalmite_alpha_beta_fixed fresh = {0, 0, alpha, beta, 0};
    const int32_t two = INT32_C(2) << 26;
    if (alpha < 1 || alpha >= two || beta < 0 || beta >= 2 * (two - alpha)) {
        return KALMITE_BAD_MODEL;
    }
    *kf = fresh;
    return KALMITE_OK;
}

/* A value of x or v, kept within `counts` of zero. */
KALMITE_INLINE int64_t kalmite_saturate_fixed(int64_t value, int32_t counts)
{
    const int64_t limit = counts * KALMITE_FIXED_ONE;
    return value > limit ? limit : value < -limit ? -limit : value;
}

/* value / 2^shift to the nearest whole number, which must be within 2^30 of zero. */
KALMITE_INLINE int32_t kalmite_round_fixed(int64_t value, int shift)
{
    const uint64_t positive = (uint64_t)value + (UINT64_C(0x80000001) << (shift - 1));
    return (int32_t)((int64_t)(positive >> shift) - INT32_C(0x40000000));
}

/* Returns the new position in whole counts. z may be KALMITE_FIXED_MISSING. */
KALMITE_FUNCTION int32_t kalmite_alpha_beta_step_fixed(kalmite_alpha_beta_fixed *kf, int32_t z)
{
    const int32_t range = KALMITE_FIXED_RANGE;
    int64_t x = kalmite_saturate_fixed(kf->x + kf->v, 2 * range);
    if (z != KALMITE_FIXED_MISSING) {
        int32_t y; /* in 64ths of a count, so that its product with a gain has the units of x */
        z = z > range ? range : z < -range ? -range : z;
        x = kf->started ? x : z * KALMITE_FIXED_ONE;
        y = z * 64 - kalmite_round_fixed(x, 26);
        x = kalmite_saturate_fixed(x + (int64_t)kf->alpha * y, 2 * range);
        kf->v = kalmite_saturate_fixed(kf->v + (int64_t)kf->beta * y, 4 * range);
        kf->started = 1;
    }
    kf->x = x;
    return kalmite_round_fixed(x, 32);
}
