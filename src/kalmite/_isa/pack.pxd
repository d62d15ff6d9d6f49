# A pack is `width` filters side by side: each number of theirs is a vector, with one filter in
# each lane. Its state is x, the lower triangle of P, and the lowest variances for `growth_alarm`.
# This is what the code that is compiled once shares with lanes.pyx. Its matrices have no padding.

from kalmite._isa.table cimport Kind, Outputs, ScalarSeries
from kalmite.kernels.target cimport Pattern

cdef enum:
    MOST_LANES = 8


cdef struct Independent:  # the sensor after `decorrelate`
    double *H
    double *r
    double *weights
    double *L


cdef struct LaneScore:  # the parts of a log-likelihood, summed over the steps that passed
    double *nis
    double *scored
    # The product of the innovations' variances, which needs no logarithm until the end.
    double *fraction
    double *exponent


cdef struct Pack:
    int n, m
    const double *old
    double *new
    const int *rows  # each lane's row in the arguments, or -1 if it sits this step out
    double *error_gain  # out: a lane passed if this is less than LIMIT

    bint moves, has_offset
    double *F
    Pattern pattern
    double *Q
    double *offset

    const double *z  # plain numbers, with rows `z_onward` apart; NULL for no update
    Py_ssize_t z_onward
    bint correlated  # whether R counts, or only its `variances`
    bint uneven  # whether the lanes have noises of their own
    double *H
    double *variances
    double *R
    Independent whole  # for measurements with no gaps, unless `uneven`
    Independent own  # for this step
    double *work  # 5 m vectors

    bint gated  # whether a lane fails if y' S^-1 y is over its limit
    double *limits  # plain numbers, by how many components are present
    double *gate_alarm  # it also fails while this is LIMIT or more

    # Series only. A lane's entry in the outputs is rows[lane] * steps + row.
    bint scores
    LaneScore score
    int recorded  # how many lanes, from the first, write x, P, y, S, nis and `rejected`
    Outputs out
    Py_ssize_t steps, row
    double *factor  # m by m, for y and S

    # If `noted`, as smoothing, y and S need, a step writes its gains, y and s after the new state.
    bint noted
    # Given a row's notes, the kernel goes back: `old` is the filtered row before, `new` smoothed.
    const double *notes
    const double *later  # the adjoint form's r and M, n + 1 rows
    double *earlier  # out: the same for the row before
    double *back  # F transposed
    Pattern back_pattern
    const double *zeros  # n rows


cdef struct Ellipsoid:  # around the expected measurement, with S = L diag(1 / precision) L'
    double *centre
    double *L
    double *precision


ctypedef bint (*Kernel)(Pack *pack) noexcept nogil


cdef struct Lanes:
    int width
    # The Joseph step, or NULL if n is too large. It returns whether every lane passed.
    Kernel (*kernel_for)(int n) noexcept nogil
    # Give all lanes the matrix whose entry (i, j) lies at i * down + j * across.
    void (*broadcast)(int height, int width, const double *A, int down, int across,
                      double *out) noexcept nogil
    void (*separate)(Pack *pack, const double *z, Independent *out) noexcept nogil
    void (*expect)(Pack *pack, Ellipsoid *out) noexcept nogil
    void (*sweep)(Pack *pack, const Ellipsoid *around, int lane, const double *z, Py_ssize_t count,
                  double *out) noexcept nogil
    # Steps a simple form's x through as many of the rows from `first` to `stop` as suit whole
    # vectors, and returns the next. If a row is bad, x comes out not finite.
    Py_ssize_t (*run_chunks)(Kind kind, const double *coeffs, double *x, const ScalarSeries *series,
                             Py_ssize_t first, Py_ssize_t stop) noexcept nogil


cdef inline int P_at(int n, int i, int j) noexcept nogil:
    """Where entry (i, j) of P lies in the state."""
    return n + (i * (i + 1) >> 1) + j if j <= i else n + (j * (j + 1) >> 1) + i


cdef inline int lowest_at(int n) noexcept nogil:
    return P_at(n, n, 0)


cdef inline int state_size(int n) noexcept nogil:
    return lowest_at(n) + n


cdef inline void copy_lane(int count, const double *source, int source_step, double *target,
                           int target_step) noexcept nogil:
    cdef int k
    for k in range(count):
        target[k * target_step] = source[k * source_step]


cdef inline void unpack_P(int n, const double *lane, int width, int stride,
                          double *P) noexcept nogil:
    """One lane's P, with rows `stride` apart."""
    cdef int i, j
    for i in range(n):
        for j in range(n):
            P[i * stride + j] = lane[P_at(n, i, j) * width]


cdef inline void record_lane(int n, int width, const Pack *pack, int lane) noexcept nogil:
    """Write one lane's new x and P where the pack asks for them."""
    cdef Py_ssize_t row = pack.rows[lane] * pack.steps + pack.row
    if pack.out.x:
        copy_lane(n, pack.new + lane, width, pack.out.x + row * n, 1)
    if pack.out.P:
        unpack_P(n, pack.new + lane, width, n, pack.out.P + row * n * n)
