/* Every threshold of the filter, for each precision. All are ratios, so none depends on units. */
#ifndef KALMITE_TOLERANCES_H
#define KALMITE_TOLERANCES_H

/* The most that a step on plain P may magnify its rounding errors. */
#define KALMITE_LIMIT_float 1e3f
#define KALMITE_LIMIT_double 1e6

/* The most that a variance may grow before the conditioning of P is looked at again. */
#define KALMITE_GROWTH_float 32.0f
#define KALMITE_GROWTH_double 1e3

/* A difference this much smaller than its terms is rounding noise, and counts as zero. */
#define KALMITE_ROUNDING_float 2.4e-7f
#define KALMITE_ROUNDING_double 9e-16

/* The same for exact sensors and unknown states, where noise taken as signal changes P's rank. */
#define KALMITE_EXACT_float 2e-5f
#define KALMITE_EXACT_double 1e-11

/* How closely an exact reading must repeat what is already known exactly. */
#define KALMITE_AGREEMENT_float 1e-4f
#define KALMITE_AGREEMENT_double 1e-9

/* How asymmetric or indefinite a given covariance may be. It admits one computed in float. */
#define KALMITE_SLACK_float 1e-4f
#define KALMITE_SLACK_double 1e-6

/* The smallest normal number. A variance below it has no reciprocal, and counts as zero. */
#define KALMITE_TINY_float 1.1754944e-38f
#define KALMITE_TINY_double 2.2250738585072014e-308

#endif
