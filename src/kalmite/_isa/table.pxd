# What the code that is compiled once shares with the code that is compiled for each instruction
# set. A row is n numbers, padded with zeros to a multiple of the table's `width`.

cdef enum Status:
    OK
    NOT_FINITE
    NEGATIVE
    ASYMMETRIC
    INDEFINITE
    BACKWARDS
    INFINITE_Z
    CONTRADICTION
    OVERFLOW
    CORRELATED
    UNKNOWN_SCALE
    NO_MEMORY
    RAISED  # a Python exception


cdef enum:
    STACKED = 4


cdef struct Augmented:  # the start of a block that augmented.pxd describes
    size_t size  # of the whole block, in bytes
    int unknown, count
    bint varied  # whether the latest measurement came from a sensor other than the model's own
    int wide  # how many directions with a prior have not been narrowed by a component yet
    int calm  # how many predicts and updates have gone by with no new rank and little risk
    # As they were when it was last solved:
    int rank
    double residual, log_information


cdef struct Belief:
    # x, then the n rows of P, then `lowest_of`, in one block. P's lower triangle counts.
    double *x
    double *P
    # If it is `factored` these count, and P is only their picture. See kernels/exact.pxd.
    double *highest
    double *U
    double *D
    double *peak
    # The directions about which nothing is known. If there are any, the belief is factored.
    bint factored
    int unknown
    double *A
    double *E
    double log_scale  # of what E cannot hold; the likelihood takes it once nothing is unknown
    # The belief owns this. If it is factored and has one, that counts, and the rest is for show.
    Augmented *augmented


cdef struct Transition:
    const double *F  # see `F_down`
    const double *Q
    const double *offset  # B u, or NULL
    int rank  # of the `pivoted_ldl` of Q in G and w, or -1 if none has been made
    const double *G
    const double *w


cdef struct Components:  # independent of each other
    int m
    const double *H
    const double *r
    const double *weights  # their `sensitivity`
    const double *z
    double *s  # out: the variance of each innovation, or 1 if it says nothing about the model


cdef struct Step:
    int n
    int undetermined  # how many unknown directions the components are known not to see
    const Transition *transition  # NULL: no predict
    const Components *components  # NULL: no update
    const Belief *old
    Belief *prior  # out, if there are both a predict and an update; its P is stale if factored
    Belief *new  # out
    double *work  # work_rows(n) rows
    double *gains  # out, unless NULL: each component's own gain, as a row
    double *y  # out, unless NULL: each component's own innovation
    const double *weights  # the `sensitivity` of the model's own sensor, or NULL
    const double *Q  # the model's own, or NULL
    const double *nominal  # NULL, or the state of which x is the error. It sets rounding's scale
    const double *reach  # in hindsight; see `find_reach`
    double nis  # out
    double log_excess  # out: the logarithm of a factor on the product of s, where s cannot hold it
    int scored  # out: how many of the components had a finite, positive variance
    bint hindsight  # the components stand for later exact ones, so they cannot deny the belief


cdef struct Outputs:  # arrays with an entry for each row of a series. Each is NULL unless wanted
    double *x
    double *P
    double *z_mean
    double *z_variance
    double *Hx_variance  # z_variance without R
    bint updates  # whether any of the following is wanted
    double *x_prior
    double *P_prior
    double *K
    double *y
    double *S
    double *nis
    unsigned char *rejected
    double *waited  # it and `jump` start as zeros, and change only where a gate gave way
    double *jump
    double *Q
    double *scales  # the diagonal of R as it was given
    double *R  # and as the update had it
    double *work  # 2 m + 2 rows


cdef struct BackwardInformation:  # what later rows say about a row's state: m <= n components
    int m
    double *H
    double *r
    double *z
    double *sensitivity
    bint unknown  # whether the belief that this step arrives at has unknown states
    bint exact  # whether any of those rows had an exact component
    bint moved  # whether F and Q differ from the last call's
    const Belief *filtered  # of the row whose components are being added
    # Scratch. M has n and A has n + m + 1 double rows; `units` is four rows with a 1 in the middle.
    int rank
    double *M
    double *variances
    double *reach  # two rows; see `find_reach`
    double *A
    double *values
    double *weights
    double *units


cdef struct AdjointStep:  # one backward step of the adjoint form; see kernels/smoother.pxd
    int n
    int m
    const double *H
    const double *gains  # it, y and s are as a `Step` stored them
    const double *y
    const double *s
    const double *back  # F' in the layout of F, or NULL for no transition
    const double *zeros  # n rows
    const double *old  # r, then the n rows of M
    double *new  # out
    const Belief *filtered  # plain, of the row that the step arrives at
    Belief *smoothed  # out
    double *work  # 2 n + 3 rows


cdef struct ConstantGain:
    int n, m, controls
    # Rows of n, padded. The first two hold the columns of a matrix that is applied to [x, u, z].
    const double *whole  # [(I - K H) F, (I - K H) B, K]: a step with nothing missing
    const double *transition  # [F, B]: a predict
    const double *H


cdef struct GainRows:
    Py_ssize_t count
    const double *z
    const double *u  # row k's is at u + k * onward
    Py_ssize_t onward
    double *out  # count by n


cdef enum Kind:
    AVERAGE  # EXPONENTIAL with f = h = 1, no control and a gain other than 1
    EXPONENTIAL
    KALMAN
    ALPHA_BETA
    ALPHA_BETA_GAMMA


cdef struct Column:  # row k's number is data[k * onward], where `onward` is 0 or 1
    const double *data
    Py_ssize_t onward


cdef struct ScalarSeries:
    const double *z
    Column u, q, r  # q and r stand in for those of the `Coefficients`
    double *out


ctypedef bint (*JosephStep)(Step *step) noexcept nogil
ctypedef bint (*BackwardStep)(AdjointStep *step) noexcept nogil


cdef struct Table:
    int width
    # The Joseph step for n states. It returns false if the UD step must redo the step.
    JosephStep (*joseph_step_for)(int n) noexcept nogil
    Status (*factored_step)(Step *step) noexcept nogil
    # `pivoted_ldl`, but -1 if C is not positive semidefinite.
    int (*pivoted_ldl)(int n, const double *C, double *work, double *G, double *w) noexcept nogil
    # work holds 2 n + 2 rows.
    bint (*factor)(int n, const double *P, double *work, double *U, double *D) noexcept nogil
    void (*sensitivity)(int n, int m, const double *H, const double *r,
                        double *weights) noexcept nogil
    void (*separate)(int n, int m, const double *z, const double *R, const double *H, double *L,
                     double *white, double *r) noexcept nogil
    # x = F x + B u, then each component with a gain that is already known. Returns y' S^-1 y.
    double (*steady_state_step)(int n, const Transition *transition, const Components *components,
                                const double *gains, const double *precisions, const double *x,
                                double *out) noexcept nogil
    # Returns false if the information form must redo the step.
    BackwardStep (*adjoint_step_for)(int n) noexcept nogil
    # The information form of the r and M at a plain belief, which it destroys.
    void (*to_information)(int n, const Belief *filtered, double *r,
                           BackwardInformation *later) noexcept nogil
    void (*information_step)(int n, const Transition *transition, const Components *components,
                             BackwardInformation *later) noexcept nogil
    # Steps the padded x through the rows. If one is bad, x comes out not finite. work holds 3 rows.
    bint (*constant_gain)(const ConstantGain *system, const GainRows *rows, double *x,
                          double *work) noexcept nogil


cdef inline int padded(const Table *table, int n) noexcept nogil:
    """The length of a row of n."""
    return (n + table.width - 1) & -table.width


cdef inline int F_down(const Table *table, int n) noexcept nogil:
    """Entry (i, j) of a transition's F lies at i * F_down + j * F_across."""
    return n if table.width == 1 else 1


cdef inline int F_across(const Table *table, int n) noexcept nogil:
    return 1 if table.width == 1 else padded(table, n)


cdef inline int belief_rows(int n) noexcept nogil:
    return 3 * n + 5


cdef inline void lay_belief(int n, int stride, double *block, Belief *belief) noexcept nogil:
    """Point a belief into a zeroed block of `belief_rows` rows."""
    belief.x = block
    belief.P = belief.x + stride
    belief.highest = belief.P + n * stride
    belief.U = belief.highest + stride  # a lane's `Factors` copy from `highest` on in one piece
    belief.D = belief.U + n * stride
    belief.peak = belief.D + stride
    belief.A = belief.peak + stride
    belief.E = belief.A + n * stride


cdef inline double *lowest_of(const Belief *belief) noexcept nogil:
    """A plain belief's lowest variances, for `growth_alarm`. They share a row with `highest`."""
    return belief.highest


cdef inline int work_rows(int n) noexcept nogil:
    """The UD step needs more, but takes them from the stack if n is small."""
    return n + 1 if n <= STACKED else factored_rows(n)


cdef inline int factored_rows(int n) noexcept nogil:
    return 3 * n + 5
