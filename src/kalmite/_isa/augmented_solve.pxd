# cython: cdivision=True
# The estimate of a belief in augmented form: its own x, factors and unknown directions. They are
# only for show, and so is the rank, which later measurements may revise. Once they hold the belief
# with digits to spare, the augmented form is dropped.

from libc.math cimport INFINITY, log
from libc.stdlib cimport calloc, free

from kalmite._isa.augmented cimport Parts, drop_augmented, parts_of
from kalmite._isa.table cimport Augmented, Belief
from kalmite.kernels.diffuse cimport rebase, to_echelon
from kalmite.kernels.exact cimport note_peaks
from kalmite.kernels.least_squares cimport (
    FAINT, HEAD, IS_EXACT, RESPONSE, VALUE, WEIGHT, copy_equation, equation_length, reveal_rank,
)
from kalmite.kernels.linalg cimport add_squares, axpy, cancel, clear, copy, difference
from kalmite.kernels.target cimport LIMIT, ROUNDING, WIDTH, spread, stride, total, vector
from kalmite.kernels.ud cimport triangularize

cdef extern from *:
    # The most variance that d may give the terms of a component, beside its noise, to be dropped.
    const double NARROW "1e8"


cdef struct Evidence:  # the parts of a log-likelihood, since they were last taken
    double nis
    double logs
    int scored


cdef struct Solution:
    # For each entry of d: a row of X, then a row that says which mix of the unknown entries it is.
    double *rows
    double *noise  # the squared terms in each row of X
    double *factors  # room for those of the estimate, n + count rows
    double *variances  # of those factors, and scratch: 6 rows
    double *equations  # the unknown entries', after `reveal_rank`
    int *order  # the entries: first those with a pivot, as they were eliminated, then the free ones
    const double **pivots
    int solved  # how many have a pivot
    int rank  # how many of the unknown entries have
    double residual  # the weighted squares that the free entries would have explained
    double doubt  # the square of how much the pivots magnify the free rows' rounding errors


cdef inline bint is_calm(int n, const Augmented *augmented) noexcept nogil:
    """A direction that F brings into a sensor's sight at all does so in n predicts and updates."""
    return augmented.calm > 2 * n


cdef inline bint can_drop(int n, const Belief *belief, bint is_clear) noexcept nogil:
    """Whether a covariance will do from here on. `is_clear` says that the rank is beyond doubt.

    Directions that are left unknown have rounding errors, which a new H could magnify and see.
    Entries of d that F has taken to zero leave no such direction, and need never be determined.
    """
    cdef const Augmented *augmented = belief.augmented
    if belief.unknown:
        return is_clear and is_calm(n, augmented) and not augmented.varied
    if augmented.count == augmented.unknown:
        return is_clear or is_calm(n, augmented)
    return augmented.calm > 0 and not augmented.wide or is_calm(n, augmented)


cdef inline bint allocate_solution(int n, int unknown, int count, Solution *out) noexcept nogil:
    """False if there is no memory. Otherwise `free` its rows."""
    cdef size_t equations = unknown * equation_length(unknown)
    out.rows = <double *>calloc((4 * count + n + 6) * stride(n) + equations + 2 * count,
                                sizeof(double))
    if not out.rows:
        return False
    out.noise = out.rows + 2 * count * stride(n)
    out.factors = out.noise + count * stride(n)
    out.variances = out.factors + (n + count) * stride(n)
    out.equations = out.variances + 6 * stride(n)
    out.pivots = <const double **>(out.equations + equations)
    out.order = <int *>(out.equations + equations + count)
    return True


cdef inline void choose_pivots(int n, const Augmented *augmented, const Parts *parts, int most_rank,
                               double *work, Solution *solution) noexcept nogil:
    """The entries with a prior always have one. What that leaves for the others has a rank."""
    cdef int k
    cdef int count = augmented.count
    cdef int unknown = augmented.unknown
    cdef int wide = count - unknown
    for k in range(wide):
        solution.order[k] = count - 1 - k
        solution.pivots[k] = parts.triangle + (count - 1 - k) * equation_length(count)
    for k in range(unknown):
        copy_equation(unknown, count, parts.triangle + k * equation_length(count), unknown,
                      solution.equations + k * equation_length(unknown))
    solution.rank = reveal_rank(unknown, unknown, most_rank, parts.scales, parts.E, work,
                                solution.equations, solution.order + wide)
    solution.solved = wide + solution.rank
    clear(n, work)
    for k in range(solution.rank):
        solution.pivots[wide + k] = solution.equations + k * equation_length(unknown)
        work[solution.order[wide + k]] = 1.0
    cdef int place = solution.solved
    for k in range(unknown):
        if work[k] == 0.0:
            solution.order[place] = k
            place += 1


cdef inline void weigh_rank(int unknown, Solution *solution) noexcept nogil:
    """Find the `residual` and the `doubt`."""
    cdef int i, k
    cdef const int *columns = solution.order + solution.solved - solution.rank
    cdef const double *a
    cdef const double *sizes
    solution.residual = solution.doubt = 0.0
    for k in range(unknown):
        a = solution.equations + k * equation_length(unknown)
        sizes = a + HEAD + unknown
        if k < solution.rank:
            solution.doubt = max(solution.doubt, sizes[columns[k]])
            for i in range(unknown if unknown - solution.rank > 1 else 0):
                # Free rows that share a huge part would later cancel in it.
                solution.doubt = max(solution.doubt, a[HEAD + i] * a[HEAD + i])
        elif a[WEIGHT] != 0.0 and not a[IS_EXACT]:
            solution.residual += a[WEIGHT] * a[VALUE] * a[VALUE]
            for i in range(unknown):
                if a[HEAD + i] * a[HEAD + i] > FAINT * FAINT * sizes[i]:
                    solution.doubt = INFINITY


cdef inline double *row_of(int n, const Solution *solution, int place) noexcept nogil:
    return solution.rows + 2 * solution.order[place] * stride(n)


cdef inline void substitute_back(int n, const Augmented *augmented, const Parts *parts,
                                 Solution *solution) noexcept nogil:
    """Rewrite X' d in terms of the pivots' left-hand sides and the free entries."""
    cdef int i, k, place, later, width
    cdef int wide = augmented.count - augmented.unknown
    cdef const double *a
    cdef double *row
    cdef double *noise
    cdef double tolerance
    for k in range(augmented.count):
        copy(n, parts.X + k * stride(n), solution.rows + 2 * k * stride(n))
        if k < augmented.unknown:
            solution.rows[(2 * k + 1) * stride(n) + k] = 1.0
    for place in range(augmented.count):
        row, noise = row_of(n, solution, place), solution.noise + solution.order[place] * stride(n)
        tolerance = 4.0 * ROUNDING if place < solution.solved else 10.0 * FAINT
        for i in range(n):
            row[i] = row[i] if row[i] * row[i] >= tolerance * tolerance * noise[i] else 0.0
        if place >= solution.solved:
            continue
        a = solution.pivots[place] + HEAD
        width = augmented.count if place < wide else augmented.unknown
        for later in range(place + 1, augmented.count):
            k = solution.order[later]
            if a[k] != 0.0:
                cancel(2 * stride(n), a[k], row, ROUNDING, row_of(n, solution, later))
                add_squares(n, a[width + k], row, solution.noise + k * stride(n))


cdef inline double weighted(int count, const double *u, const double *w,
                            const double *v) noexcept nogil:
    """u' diag(w) v, for three rows."""
    cdef int k
    cdef vector sums = spread(0.0)
    for k in range(stride(count) // WIDTH):
        sums += (<const vector *>u)[k] * (<const vector *>w)[k] * (<const vector *>v)[k]
    return total(sums)


cdef inline void clean_free(int n, const Augmented *augmented, const Parts *parts,
                            Solution *solution, double *variances) noexcept nogil:
    """Zero the free rows in the states that they reach only by rounding, which would read inf.

    A component's rounding error moves each state by as much of its deviation as it is of the noise.
    """
    cdef int i, place
    cdef double *row
    cdef double noise
    if solution.solved == augmented.count:
        return
    copy(n, parts.given.highest, variances)
    for place in range(solution.solved):
        if not solution.pivots[place][IS_EXACT]:
            add_squares(n, 1.0 / solution.pivots[place][WEIGHT], row_of(n, solution, place),
                        variances)
    for place in range(solution.solved, augmented.count):
        row = row_of(n, solution, place)
        noise = FAINT * FAINT * (weighted(n, row, parts.recent, row) + weighted(
            augmented.unknown, row + stride(n), parts.inherited, row + stride(n)))
        for i in range(n):
            row[i] = 0.0 if row[i] * row[i] < noise * variances[i] else row[i]


cdef inline double separate_free(int n, const Augmented *augmented, const Parts *parts,
                                 Solution *solution, double *work, Belief *belief) noexcept nogil:
    """Store the free entries as the belief's unknown directions, by Gram-Schmidt in the metric of
    the prior c diag(E). Returns the log of their precisions' product. work holds two rows.

    The other rows are made orthogonal to them too, so that placeholders are those of that prior.
    Where states in very different units would make that cost a row of X its digits, or leave
    traces in a free one that look like noise, the row stays as it is.
    """
    cdef int k, place, other, best
    cdef int unknown = augmented.unknown
    cdef double *precisions = work
    cdef double *norms = work + stride(n)
    cdef double *free_row
    cdef double *row
    cdef double share, norm, size, ratio
    cdef double logs = 0.0
    clear(n, precisions)
    for k in range(unknown):
        precisions[k] = 1.0 / parts.E[k]
    belief.unknown = 0
    for place in range(solution.solved, augmented.count):
        best, norm = place, 0.0
        for other in range(place, augmented.count):
            row = row_of(n, solution, other) + stride(n)
            norms[0] = weighted(unknown, row, precisions, row)
            if norms[0] > norm:
                best, norm = other, norms[0]
        solution.order[place], solution.order[best] = solution.order[best], solution.order[place]
        free_row = row_of(n, solution, place)
        size = weighted(unknown, free_row + stride(n), parts.scales, free_row + stride(n))
        for other in range(augmented.count):
            if solution.solved <= other <= place:
                continue
            row = row_of(n, solution, other)
            share = weighted(unknown, row + stride(n), precisions, free_row + stride(n)) / norm
            if share == 0.0:
                continue
            ratio = share * size * share / weighted(unknown, row + stride(n), parts.scales,
                                                    row + stride(n))
            if ratio < LIMIT and (other < place or ratio * LIMIT * LIMIT > 1.0):
                cancel(n, share, free_row, FAINT, row)
            cancel(n, share, free_row + stride(n), FAINT, row + stride(n))
        copy(n, free_row, belief.A + belief.unknown * stride(n))
        belief.E[belief.unknown] = 1.0 / norm
        belief.unknown += 1
        logs += log(norm)
    return logs


cdef inline double add_pivots(int n, const Parts *parts, Solution *solution, Belief *belief,
                              double *gain) noexcept nogil:
    """The estimate is the belief given d, plus one independent factor for each pivot.

    Returns the variance that those give the terms of the components so far, beside their noise.
    """
    cdef int k
    cdef int count = 0
    cdef const double *row
    cdef const double *equation
    cdef double error_gain = 0.0
    copy(n, parts.given.x, belief.x)
    for k in range(n):
        if parts.given.D[k] != 0.0:
            copy(n, parts.given.U + k * stride(n), solution.factors + count * stride(n))
            solution.variances[count] = parts.given.D[k]
            count += 1
    for k in range(solution.solved):
        row, equation = row_of(n, solution, k), solution.pivots[k]
        axpy(n, equation[VALUE], row, belief.x)
        axpy(n, equation[RESPONSE], row, gain)
        if not equation[IS_EXACT]:
            copy(n, row, solution.factors + count * stride(n))
            solution.variances[count] = 1.0 / equation[WEIGHT]
            error_gain += weighted(n, row, parts.sensitivity, row) * solution.variances[count]
            count += 1
    triangularize(n, count, solution.factors, solution.variances, ROUNDING,
                  solution.variances + 3 * stride(n), belief.U, belief.D)
    copy(n, belief.x, parts.shown)
    copy(n, parts.given.highest, belief.highest)
    copy(n, parts.given.peak, belief.peak)
    note_peaks(n, belief.x, belief.peak)
    return error_gain


cdef inline bint solve(int n, int most_rank, bint last, Belief *belief, double *gain, double *work,
                       Evidence *evidence) noexcept nogil:
    """Work out the estimate, and add d's part to the latest component's `gain` and the `evidence`.

    After a step's `last` component, drop the augmented form if that is safe. work holds
    `factored_rows`. False if there is no memory.
    """
    cdef int k
    cdef Augmented *augmented = belief.augmented
    cdef Parts parts = parts_of(n, stride(n), augmented)
    cdef bint had_unknown = belief.unknown > 0
    cdef Solution solution
    if not allocate_solution(n, augmented.unknown, augmented.count, &solution):
        return False
    choose_pivots(n, augmented, &parts, most_rank, work, &solution)
    weigh_rank(augmented.unknown, &solution)
    substitute_back(n, augmented, &parts, &solution)
    clean_free(n, augmented, &parts, &solution, work)
    cdef double log_information = separate_free(n, augmented, &parts, &solution, work, belief)
    for k in range(augmented.unknown):
        log_information += log(parts.E[k]) if parts.E[k] != 1.0 else 0.0
    for k in range(solution.solved):
        log_information += log(solution.pivots[k][WEIGHT])
    cdef double error_gain = add_pivots(n, &parts, &solution, belief, gain)
    free(solution.rows)
    cdef double log_scale = 0.0
    if belief.unknown:
        k = to_echelon(n, belief.unknown, NULL, belief.A, belief.E, work)
        log_scale = rebase(n, belief.unknown, k, work, belief.A, belief.E)
        belief.unknown = k

    # The likelihood of all the components is in these, so that of the latest is in their changes.
    evidence.nis += solution.residual - augmented.residual
    evidence.logs = difference(evidence.logs + log_information + 1.0,
                               augmented.log_information + 1.0, 4.0 * ROUNDING)
    evidence.scored -= solution.rank - augmented.rank
    if had_unknown and not belief.unknown:
        evidence.logs, belief.log_scale = evidence.logs + belief.log_scale, 0.0
    augmented.calm = min(augmented.calm + last, 2 * n + 1)
    if solution.rank != augmented.rank or not error_gain < NARROW:
        augmented.calm = 0
    augmented.residual, augmented.log_information = solution.residual, log_information
    augmented.rank = solution.rank

    if last and can_drop(n, belief, solution.doubt < LIMIT):
        belief.log_scale += log_scale
        drop_augmented(belief)
    return True
