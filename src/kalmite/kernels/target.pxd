# The words that the kernels are written in. target.h and tolerances.h give them their meaning.

cdef extern from "kalmite/kernels/target.h" nogil:
    ctypedef double real "kalmite_real"

    # Rows of n entries lie stride(n) apart. linalg.pxd says what the padding must hold.
    int stride "kalmite_stride" (int n)
    const bint PADDED "KALMITE_PADDED"

    # A constant as a `real`.
    real splat "kalmite_splat" (double c)
    real magnitude "kalmite_magnitude" (real v)
    # a if u < v, else b.
    real where_less "kalmite_where_less" (real u, real v, real a, real b)
    # False if the component z is missing. After that, where_present is a, but b in missing lanes.
    bint is_present "kalmite_is_present" (real z)
    real where_present "kalmite_where_present" (real z, real a, real b)
    # True where the C compiler can see that c is zero, as in a `static const` model.
    bint known_zero "kalmite_known_zero" (real c)
    # v, as a number that the compiler cannot regroup with others.
    real rounded "kalmite_rounded" (real v)

    # The result of a function that passes a literal size to the kernels.
    ctypedef bint Unrolled "KALMITE_UNROLLED"

    ctypedef double vector "kalmite_vector"
    const int WIDTH "KALMITE_WIDTH"
    vector spread "kalmite_spread" (double c)
    vector magnitudes "kalmite_magnitudes" (vector v)
    vector zero_below "kalmite_zero_below" (vector v, vector floor)
    double total "kalmite_total" (vector v)
    # v = fractions(v) * 2 ** exponents(v), with each fraction between 1/2 and 1.
    vector fractions "kalmite_fractions" (vector v)
    vector exponents "kalmite_exponents" (vector v)
    # Lane i is data[offsets[i]], or numbers[i].
    vector gather "kalmite_gather" (const double *data, const ptrdiff_t *offsets)
    vector convert "kalmite_convert" (const int *numbers)

    const double LIMIT "KALMITE_LIMIT_double"
    const double GROWTH "KALMITE_GROWTH_double"
    const double ROUNDING "KALMITE_ROUNDING_double"
    const double LEFTOVER "KALMITE_LEFTOVER_double"
    const double NOISE "KALMITE_NOISE_double"
    const double GLANCE "KALMITE_GLANCE_double"
    const double EXACT "KALMITE_EXACT_double"
    const double AGREEMENT "KALMITE_AGREEMENT_double"
    const double SLACK "KALMITE_SLACK_double"
    const double TINY "KALMITE_TINY_double"


cdef enum:
    MOST_STATES = 12  # in a pattern, and in lanes


cdef struct Pattern:  # where each row of a matrix has entries other than zero; see kalman.pxd
    bint dense  # whether too few are zero for skipping them to pay
    unsigned char counts[MOST_STATES]
    unsigned char columns[MOST_STATES][MOST_STATES]
