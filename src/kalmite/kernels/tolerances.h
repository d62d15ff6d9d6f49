/* Every threshold of the filter, for each precision. All are ratios, so none depends on units. */
#ifndef KALMITE_TOLERANCES_H
#define KALMITE_TOLERANCES_H

#include <float.h>

/* On AVR a double is only a float. */
#if DBL_MANT_DIG > FLT_MANT_DIG
#define KALMITE_IF_WIDE(wide, narrow) (wide)
#else
#define KALMITE_IF_WIDE(wide, narrow) ((double)(narrow))
#endif

/* The most that a step on plain P may magnify its rounding errors. */
#define KALMITE_LIMIT_float 1e3f
#define KALMITE_LIMIT_double KALMITE_IF_WIDE(1e6, KALMITE_LIMIT_float)

/* The most that a variance may grow before the conditioning of P is looked at again. */
#define KALMITE_GROWTH_float 32.0f
#define KALMITE_GROWTH_double KALMITE_IF_WIDE(1e3, KALMITE_GROWTH_float)

/* A difference this much smaller than its terms is rounding noise, and counts as zero. */
#define KALMITE_ROUNDING_float 2.4e-7f
#define KALMITE_ROUNDING_double KALMITE_IF_WIDE(9e-16, KALMITE_ROUNDING_float)

/* What rounding may leave of an entry after the elimination of a singular covariance. */
#define KALMITE_LEFTOVER_float 1e-6f
#define KALMITE_LEFTOVER_double KALMITE_IF_WIDE(3e-14, KALMITE_LEFTOVER_float)

/* What rounding may add up to over many steps, beside the largest value or deviation so far.
   A float has no digits to spare for a margin, here or in the next. */
#define KALMITE_NOISE_float 2.4e-7f
#define KALMITE_NOISE_double KALMITE_IF_WIDE(1e-12, KALMITE_NOISE_float)

/* The least angle at which a component that repeats what is known may still move a direction. */
#define KALMITE_GLANCE_float 2.4e-7f
#define KALMITE_GLANCE_double KALMITE_IF_WIDE(1e-8, KALMITE_GLANCE_float)

/* A difference that counts as zero where noise taken as signal would change a rank. */
#define KALMITE_EXACT_float 2e-5f
#define KALMITE_EXACT_double KALMITE_IF_WIDE(1e-11, KALMITE_EXACT_float)

/* How closely an exact component must repeat what is already known exactly. */
#define KALMITE_AGREEMENT_float 1e-4f
#define KALMITE_AGREEMENT_double KALMITE_IF_WIDE(1e-9, KALMITE_AGREEMENT_float)

/* How asymmetric or indefinite a given covariance may be. It admits one computed in float. */
#define KALMITE_SLACK_float 1e-4f
#define KALMITE_SLACK_double KALMITE_IF_WIDE(1e-6, KALMITE_SLACK_float)

/* The smallest normal number. A variance below it has no reciprocal, and counts as zero. */
#define KALMITE_TINY_float FLT_MIN
#define KALMITE_TINY_double DBL_MIN

#endif
