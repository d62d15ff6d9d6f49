/* What `real` and a row are. The kernels are transpiled once and compiled for each target:

     (nothing)            one filter, plain rows: any C compiler, and whoever cimports them
     -DKALMITE_ROWS=w     one filter, rows padded with zeros to whole vectors of w doubles
     -DKALMITE_LANES=w    w filters, one in each lane of a vector */
#ifndef KALMITE_TARGET_H
#define KALMITE_TARGET_H

#include <math.h>
#include <stddef.h>

#include "tolerances.h"

#if defined(KALMITE_ROWS)
#define KALMITE_WIDTH KALMITE_ROWS
#elif defined(KALMITE_LANES)
#define KALMITE_WIDTH KALMITE_LANES
#else
#define KALMITE_WIDTH 1
#endif

/* Operations on a whole vector, lane by lane. */
#if KALMITE_WIDTH > 1
typedef double kalmite_vector __attribute__((vector_size(8 * KALMITE_WIDTH), aligned(8)));
typedef long long kalmite_mask __attribute__((vector_size(8 * KALMITE_WIDTH), aligned(8)));
#define kalmite_spread(c) ((c) - (kalmite_vector){0})
#define kalmite_choose(test, a, b)                                                                 \
    ((kalmite_vector)(((kalmite_mask)(test) & (kalmite_mask)(a)) |                                 \
                      (~(kalmite_mask)(test) & (kalmite_mask)(b))))
#define kalmite_magnitudes(v) ((kalmite_vector)((kalmite_mask)(v) & 0x7fffffffffffffffLL))

/* frexp, for positive normal numbers. The exponent's bits become the last digits of 2^52. */
typedef unsigned long long kalmite_bits __attribute__((vector_size(8 * KALMITE_WIDTH)));
#define kalmite_fractions(v)                                                                       \
    ((kalmite_vector)(((kalmite_bits)(v) & 0x000fffffffffffffULL) | 0x3fe0000000000000ULL))
#define kalmite_exponents(v)                                                                       \
    ((kalmite_vector)((kalmite_bits)(v) >> 52 | 0x4330000000000000ULL) - (0x1p52 + 1022))

/* {f(0), f(1), ...}, which compilers build in registers. */
#if KALMITE_WIDTH == 2
#define kalmite_each(f) ((kalmite_vector){f(0), f(1)})
#elif KALMITE_WIDTH == 4
#define kalmite_each(f) ((kalmite_vector){f(0), f(1), f(2), f(3)})
#else
#define kalmite_each(f) ((kalmite_vector){f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)})
#endif

/* Adds the halves, then their halves, so that the chain is as short as it can be. */
static inline double kalmite_total(kalmite_vector v)
{
#if KALMITE_WIDTH == 2
    return v[0] + v[1];
#else
    typedef double two __attribute__((vector_size(16)));
    typedef double four __attribute__((vector_size(32)));
#if KALMITE_WIDTH == 8
    four half = (four){v[0], v[1], v[2], v[3]} + (four){v[4], v[5], v[6], v[7]};
#else
    four half = v;
#endif
    two quarter = (two){half[0], half[1]} + (two){half[2], half[3]};
    return quarter[0] + quarter[1];
#endif
}
#else
typedef double kalmite_vector;
#define kalmite_spread(c) (c)
#define kalmite_choose(test, a, b) ((test) ? (a) : (b))
#define kalmite_magnitudes(v) fabs(v)
#define kalmite_total(v) (v)
#define kalmite_each(f) f(0)

static inline double kalmite_fractions(double v)
{
    int exponent;
    return frexp(v, &exponent);
}

static inline double kalmite_exponents(double v)
{
    int exponent;
    frexp(v, &exponent);
    return exponent;
}
#endif

static inline kalmite_vector kalmite_gather(const double *data, const ptrdiff_t *offsets)
{
#define kalmite_lane(i) data[offsets[i]]
    return kalmite_each(kalmite_lane);
#undef kalmite_lane
}

static inline kalmite_vector kalmite_convert(const int *numbers)
{
#define kalmite_lane(i) (double)numbers[i]
    return kalmite_each(kalmite_lane);
#undef kalmite_lane
}

#define kalmite_zero_below(v, floor)                                                               \
    kalmite_choose(kalmite_magnitudes(v) < (floor), kalmite_spread(0.0), v)

#ifdef KALMITE_ROWS
#define KALMITE_PADDED 1
#define kalmite_stride(n) (((n) + KALMITE_WIDTH - 1) & -KALMITE_WIDTH)
#else
#define KALMITE_PADDED 0
#define kalmite_stride(n) (n)
#endif

/* Operations on a `real`. Lanes cannot branch, so they compute both sides and choose. */
#ifdef KALMITE_LANES
typedef kalmite_vector kalmite_real;
#define kalmite_splat(c) kalmite_spread(c)
#define kalmite_magnitude(v) kalmite_magnitudes(v)
#define kalmite_is_present(z) 1
#define kalmite_where_present(z, a, b) kalmite_choose((z) == (z), a, b)
#define kalmite_where_less(u, v, a, b) kalmite_choose((u) < (v), a, b)
#else
typedef double kalmite_real;
#define kalmite_splat(c) (c)
#define kalmite_magnitude(v) fabs(v)
#define kalmite_is_present(z) ((z) == (z))
#define kalmite_where_present(z, a, b) (a)
#define kalmite_where_less(u, v, a, b) ((u) < (v) ? (a) : (b))
#endif

/* See `kalmite_inline_everything` in CMakeLists.txt. Cython gives a local this type too. */
#if defined(KALMITE_SMALLEST) && defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wattributes"
#define KALMITE_UNROLLED __attribute__((flatten)) int
#else
#define KALMITE_UNROLLED int
#endif

#define kalmite_known_zero(c) 0
#define kalmite_rounded(v) (v)

#endif
