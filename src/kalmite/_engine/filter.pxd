# One filter as plain structs, and the two halves of its step: `attempt`, then `commit`.

from libc.math cimport M_PI, NAN, isnan, log
from libc.stdint cimport int64_t, uint64_t

from kalmite._isa.table cimport (
    OK, AdjointStep, BackwardInformation, BackwardStep, Belief, Components, JosephStep, Status,
    Step, Table, Transition, belief_rows, padded,
)
from kalmite.kernels.student_t cimport Lattice


cdef struct Given:  # H and R as the user gave them
    const double *H  # as the kernels' rows
    const double *variances
    const double *R  # m by m with no padding; NULL if it is diagonal
    const double *L  # from `separate`, if there is an R


cdef struct Measurement:
    Components components  # what the kernels read
    Given given
    double *z  # as it was given
    double *whitened  # L^-1 z
    bint varied  # whether `components` and `given` differ from the model's
    # What a gate knows the sensor by: 0 for its H, 1 for the model's function, or another number.
    uint64_t sensor


cdef struct Update:  # what the last one found. Its components hold each innovation's variance
    double nis
    double log_excess  # it and `scored` are as in a `Step`
    int scored
    bint rejected
    double log_likelihood  # NaN if it is the Gaussian one, which `score_update` works out


cdef struct Score:  # a running log-likelihood
    double nis
    double logs
    double product  # of the variances whose logarithms are still to be taken
    double scored


cdef struct Row:  # one past step
    Belief belief  # after it
    double *gains  # it, y and s are as a `Step` stores them
    double *y
    double *s
    Transition transition  # it and `components` are set only if the history holds its inputs
    Components components


cdef struct History:
    Row *rows
    Py_ssize_t capacity, count  # in rows
    bint open  # whether the last row has a transition and no components yet
    double *block
    double *transitions  # it and `components` are NULL unless it holds its inputs
    double *components


cdef struct Smoother:  # what later rows say about the row that a backward pass stands at
    Filter *filter  # in whose spare beliefs it works
    const Belief *smoothed  # of that row
    bint adjoint_form  # or else the information form
    int undetermined  # how many directions of the state no row at all determines
    BackwardStep adjoint_step
    AdjointStep step
    BackwardInformation later
    bint varying  # whether F and Q change from row to row
    bint have_back
    double *back  # F'
    double *adjoint  # r and M
    Row combined
    double *block


cdef enum:
    WAYS = 16  # the places in a gate's table that one key may take
    PLACES = 32 * WAYS


cdef struct RunHolder:  # a component of a sensor, or of a kind of sensor
    uint64_t key  # 0 in an empty place
    uint64_t heir  # of a kind: the key of the last newcomer to it
    int64_t expiry  # the lowest is the next to make room
    int64_t total  # of its rejections
    int64_t start  # the update at which its run began
    double *run  # see kernels/gate.pxd; NULL until it is first rejected


cdef struct Runs:
    int n, stride
    int m  # it and H are the model's own sensor
    const double *H
    int size  # of a run
    int running  # how many components are in a run
    int64_t updates
    RunHolder *holders  # PLACES of the table, then the model's own m


cdef struct GateState:
    double probability
    double patience  # 0: worked out for each run
    Runs runs
    int capacity  # in components
    int stamp  # it and `reads` are kept up only while there is a run
    int *reads  # see kernels/gate.pxd
    RunHolder **holders  # of the measurement's runs
    double *limits  # by the number of components; 0 until it is needed
    # About the last update:
    Py_ssize_t rejections  # of its sensor, so far
    Py_ssize_t waited  # if the gate gave way, the updates from the run's first to this one
    const double *jump  # the n variances that it added to the prior P, or NULL
    # What `judge` takes and gives, and the work of finding it:
    double *H
    double *PH
    double *hPh
    double *y
    double *variances
    double *counted
    double *widening
    double *projections
    double *work


cdef struct Residual:  # of one of a Student-t filter's first components
    double z, r
    double residual, uncertainty, log_scale  # z - h . x, its variance, and so on, when smoothed


cdef struct StudentState:
    Lattice lattice
    int index  # of the log-scale in the state, or -1
    Filter *work  # holds the belief until every component has gone in
    int outliers  # among the last update's components
    double *identity
    double *gains  # two rows: how x follows the log-scale, then h . x given the log-scale
    double *row
    double *weights
    double *sensitivity  # of the last update's equivalent components
    # For the refit:
    bint over  # done or given up
    int count, capacity  # of components
    int ignored  # those that the filter has all but ignored
    double *estimate  # the x that the refit found
    Residual *residuals
    History history  # its row 0 holds the belief before the first measurement
    Smoother smoother


cdef struct Filter:
    Step trial  # its `prior` and `new` are the spare beliefs, which `attempt` fills
    Belief *now
    Belief *prior  # what the last update started from
    Update update
    JosephStep plain_step  # the build of that function for this size
    const Table *table
    GateState *gate  # or NULL
    StudentState *student  # or NULL
    int n, stride
    bint fresh  # nothing is known, so the next predict has nothing to move
    Belief beliefs[4]


cdef inline Status attempt(Filter *filter, const Transition *transition,
                           const Components *components) noexcept nogil:
    """Predict, update or both into the spare beliefs. Nothing changes until `commit`.

    The Joseph step goes first. If its alarms say that it lost digits, the UD step redoes it.
    """
    cdef Step *trial = &filter.trial
    trial.old, trial.transition, trial.components = filter.now, transition, components
    trial.log_excess = 0.0
    if not filter.now.factored and filter.plain_step(trial):
        return OK
    if filter.fresh:
        trial.transition = NULL
    return filter.table.factored_step(trial)


cdef inline void commit(Filter *filter) noexcept nogil:
    """Keep the outcome of the last `attempt`."""
    cdef Step *trial = &filter.trial
    filter.now, trial.new, filter.fresh = trial.new, filter.now, False
    if trial.components:
        if trial.transition:
            filter.prior, trial.prior = trial.prior, filter.prior
        else:
            filter.prior, trial.new = trial.new, filter.prior
        filter.update.nis, filter.update.log_excess = trial.nis, trial.log_excess
        filter.update.scored, filter.update.rejected = trial.scored, False
        filter.update.log_likelihood = NAN


cdef inline void interrupt_refit(Filter *filter) noexcept nogil:
    """A fit to the measurements so far would undo what has just been assigned to x or P."""
    if filter.student:
        filter.student.over |= filter.student.count > 0


cdef inline Py_ssize_t row_size(const Filter *filter, int m) noexcept nogil:
    """The numbers in one `Row` of m components."""
    return (belief_rows(filter.n) + m) * filter.stride + padded(filter.table, 2 * m)


cdef inline double log_density(double nis, double log_variances, double scored) noexcept nogil:
    """-(y' S^-1 y + log |S| + k log 2 pi) / 2, where k components were `scored`."""
    return 0.0 - 0.5 * (nis + log_variances + scored * log(2.0 * M_PI))


cdef inline void add_variance(Score *score, double s) noexcept nogil:
    """A logarithm costs as much as a small step, so take one only as the range runs out."""
    cdef double product = score.product * s
    if 1e-280 < product < 1e280:
        score.product = product
    else:
        score.logs += log(score.product) + log(s)
        score.product = 1.0


cdef inline void score_update(Score *score, const Update *update,
                              const Components *components) noexcept nogil:
    cdef int i
    if not isnan(update.log_likelihood):
        score.logs -= 2.0 * update.log_likelihood
        return
    score.nis += update.nis
    score.scored += update.scored
    score.logs += update.log_excess
    for i in range(components.m):
        add_variance(score, components.s[i])


cdef inline double total_of(const Score *score) noexcept nogil:
    return log_density(score.nis, score.logs + log(score.product), score.scored)
