# cython: cdivision=True
# The UD step in augmented form. augmented.pxd has the storage, and augmented_solve.pxd the
# estimate.
#
# A component that sees an unknown direction, or a variance that dwarfs its noise, may see it only
# faintly. A covariance would throw x far out along it, and the way back would cost every digit.
# So those directions become the unknowns d of a least-squares problem, which loses nothing.

from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, isinf, log, sqrt
from libc.stdlib cimport free
from libc.string cimport memcpy

from kalmite._isa.augmented cimport Parts, new_augmented, parts_of
from kalmite._isa.augmented_solve cimport Evidence, is_calm, solve
from kalmite._isa.table cimport (
    CONTRADICTION, INFINITE_Z, NO_MEMORY, OK, OVERFLOW, Augmented, Belief, Components, Status, Step,
    Transition,
)
from kalmite.kernels.exact cimport is_faint, note_peaks
from kalmite.kernels.least_squares cimport (
    FAINT, HEAD, IS_EXACT, RESPONSE, SEEN, VALUE, VALUE_SIZE, WEIGHT, copy_equation,
    equation_length, rotate_into, subtract_equation,
)
from kalmite.kernels.linalg cimport add_column_squares, axpy, cancel, clear, copy, copy_rows, inner
from kalmite.kernels.target cimport AGREEMENT, LIMIT, ROUNDING, TINY, is_present, magnitude, stride
from kalmite.kernels.ud cimport take_column, update_factors
from kalmite.kernels.ud_step cimport Start, is_wide

cdef extern from *:
    # A component whose terms have this many times the variance of its noise needs this form.
    const double WIDE "1e15"
    # So does a predict that brings a state this many times its own variance, or that of its Q.
    const double SWAMPING "1e22"
    # A coefficient under this, beside the noise, would give a variance that float64 cannot hold.
    const double FAINTEST "1e-110"
    # An innovation whose square is this many times its noise shows that the origin is far away.
    const double FAR "1e8"
    # What rounding leaves of a variance that exact sensors have taken, beside its highest value.
    const double TRACE "1e-28"


cdef inline Start start_of(const Step *step, const Belief *belief) noexcept nogil:
    cdef Start start
    start.unknown = belief.unknown if belief.unknown > step.undetermined else 0
    start.A, start.E = belief.A, belief.E
    start.Q = step.transition.Q if step.transition else step.Q
    # In hindsight r may stand in for zero, and then lies far below any ordinary variance.
    start.widest = 1e9 * WIDE if step.hindsight else WIDE
    return start


cdef inline bint would_swamp(int n, const Transition *transition, const double *variances,
                             double *work) noexcept nogil:
    """Whether a predict from these variances is SWAMPING for any state. work holds one row."""
    cdef int i
    clear(n, work)
    for i in range(n):
        add_column_squares(n, variances[i], transition.F, i, work)
    for i in range(n if transition.Q else 0):
        if work[i] > SWAMPING * variances[i] > 0.0:
            return True
        if work[i] > SWAMPING * transition.Q[i * stride(n) + i] > 0.0:
            return True
    return False


cdef inline bint augment(int n, Belief *belief) noexcept nogil:
    """Put a factored belief into augmented form, with its unknown directions for d."""
    belief.augmented = new_augmented(n, stride(n), belief.unknown, belief.unknown)
    if not belief.augmented:
        return False
    cdef Parts parts = parts_of(n, stride(n), belief.augmented)
    copy(n, belief.x, parts.given.x)
    copy(n, belief.x, parts.shown)
    copy_rows(n, n + 3, belief.highest, parts.given.highest)  # and U, D and peak, which follow it
    copy_rows(n, belief.unknown, belief.A, parts.X)
    copy(n, belief.E, parts.E)
    return True


cdef inline bint absorb_factors(int n, Belief *belief) noexcept nogil:
    """Add the states themselves to d, with the inverse of P given d for their equations.

    Neither the factors nor the old rows of X can stay: several may be huge in one state, and
    would cancel there.
    """
    cdef int i, j, k
    cdef Augmented *old = belief.augmented
    cdef Parts before = parts_of(n, stride(n), old)
    cdef int count = old.count + n
    cdef int length = equation_length(count)
    cdef Augmented *new = new_augmented(n, stride(n), old.unknown, count)
    if not new:
        return False
    cdef size_t size = new.size
    memcpy(new, old, <char *>before.triangle - <char *>old)
    new.size, new.count, new.wide, new.calm = size, count, n, 0
    cdef Parts parts = parts_of(n, stride(n), new)
    for j in range(old.count):
        copy_equation(old.count, old.count, before.triangle + j * equation_length(old.count), count,
                      parts.triangle + j * length)
    cdef double *equation
    cdef double entry, variance
    for k in range(n - 1, -1, -1):  # state k is entry j, and its equation is column k of 1 / U
        j, variance = count - 1 - k, parts.given.D[k]
        equation = parts.triangle + j * length
        parts.X[j * stride(n) + k] = equation[HEAD + j] = 1.0
        equation[IS_EXACT] = parts.given.D[k] == 0.0
        equation[WEIGHT] = 1.0 if equation[IS_EXACT] else 1.0 / parts.given.D[k]
        new.log_information += log(equation[WEIGHT])
        for i in range(k + 1, n):
            variance += parts.given.U[i * stride(n) + k] ** 2 * parts.given.D[i]
        for i in range(old.count):  # as far as the gains can have put it there
            entry = parts.X[i * stride(n) + k]
            if entry * entry < LIMIT * variance * parts.scales[i]:
                equation[HEAD + i], equation[HEAD + count + i] = -entry, entry * entry
                parts.X[i * stride(n) + k] = 0.0
        for i in range(k + 1, n):
            subtract_equation(count, parts.given.U[i * stride(n) + k],
                              parts.triangle + (count - 1 - i) * length, equation)
        if parts.given.x[k] ** 2 < LIMIT * LIMIT * variance:  # else it is no mere guess, and stays
            equation[VALUE] += parts.given.x[k]
            parts.given.x[k] = parts.given.peak[k] = 0.0
        equation[HEAD + count + j] = 1.0
    clear(n, parts.given.D)
    clear(n, parts.given.highest)
    free(old)
    belief.augmented = new
    return True


cdef inline void drop_traces(int n, const double *reach, double *work,
                             Belief *belief) noexcept nogil:
    """Factor P again with no pivot of rounding noise, whose row of U could not be inverted.

    Where process noise has any `reach`, the least pivot may be real. work holds n + 2 rows.
    """
    cdef int j
    cdef double least
    cdef double *rows = work + 2 * stride(n)
    copy(n, belief.D, work)
    copy_rows(n, n, belief.U, rows)
    for j in range(n - 1, -1, -1):
        least = TINY if reach[j] > 0.0 else TRACE * belief.highest[j] + TINY
        belief.D[j] = take_column(n, n, j, rows, work, least, ROUNDING, work + stride(n),
                                  belief.U + j * stride(n))


cdef inline void follow_assignment(int n, Belief *belief) noexcept nogil:
    """Move the belief given d by as much as the estimate has been moved since it was worked out."""
    cdef int i
    cdef Parts parts = parts_of(n, stride(n), belief.augmented)
    for i in range(n):
        parts.given.x[i] += belief.x[i] - parts.shown[i]
    copy(n, belief.x, parts.shown)


cdef inline double update_given(int n, const double *h, double r, double y, bint exact,
                                double *work, Belief *given, double *gain) noexcept nogil:
    """Update the belief given d by an innovation y, and return its variance. work holds one row.

    d is yet to explain its part of y, so y says nothing here about what is known exactly.
    """
    cdef int i
    cdef double s
    if exact:
        note_peaks(n, given.x, given.peak)
        if is_faint(n, h, 0.0, given.U, given.D, given.peak, given.highest):
            clear(n, gain)
            return r
    s = update_factors(n, n, 1, h, r, ROUNDING, work, given.U, given.D, gain)
    for i in range(n if r == 0.0 else 0):  # noise would put d into states that are known exactly
        if gain[i] * s * gain[i] < TRACE * given.highest[i]:
            gain[i] = 0.0
    axpy(n, y, gain, given.x)
    return s


cdef inline void swap(int count, int step, double *a, double *b) noexcept nogil:
    cdef int k
    for k in range(count):
        a[k * step], b[k * step] = b[k * step], a[k * step]


cdef inline void pivot_on_largest(int n, int count, int j, const Parts *parts,
                                  double *equation) noexcept nogil:
    """Bring to place j the entry of d that an exact equation sees best, among the next with no
    equation yet. An infinite weight on a small coefficient would cost later equations their digits.
    """
    cdef int k
    cdef int best = j
    cdef int length = equation_length(count)
    for k in range(j, -1, -1):
        if parts.triangle[k * length + WEIGHT] != 0.0:
            break
        if magnitude(equation[HEAD + k]) > magnitude(equation[HEAD + best]):
            best = k
    if best != j:
        swap(n, 1, parts.X + j * stride(n), parts.X + best * stride(n))
        swap(3, stride(n), parts.E + j, parts.E + best)  # and the two rows that follow
        swap(2, count, equation + HEAD + j, equation + HEAD + best)
        for k in range(count):
            swap(2, count, parts.triangle + k * length + HEAD + j,
                 parts.triangle + k * length + HEAD + best)


cdef inline bint add_component(int n, Belief *belief, const Parts *parts, const double *h, double r,
                               double z, double y, double s, const double *gain, double *equation,
                               Evidence *evidence) noexcept nogil:
    """Take in a component that the belief given d has just taken, with innovation y, variance s and
    this gain. It says that (X h) . d = y. False if it is exact and denies what is known exactly.
    """
    cdef int i, j
    cdef Augmented *augmented = belief.augmented
    cdef int count = augmented.count
    cdef double *row
    cdef double seen, size
    cdef double unit = 1.0 / sqrt(s) if s > 0.0 else 1.0
    cdef double share = 1.0 - r / s if s > r else 0.0  # of y that the gain corrects
    # No rank is judged among entries with a prior, so noise must not get to compete with it.
    cdef double tolerance = FAINT if count > augmented.unknown else ROUNDING
    size = magnitude(z)
    for i in range(n):
        size += magnitude(h[i]) * max(parts.given.peak[i], belief.peak[i])
        if s > 0.0:
            parts.recent[i] = max(parts.recent[i], h[i] / s * h[i])
            parts.sensitivity[i] = max(parts.sensitivity[i], parts.recent[i])
    equation[WEIGHT], equation[IS_EXACT] = 1.0, s == 0.0
    equation[VALUE], equation[RESPONSE], equation[VALUE_SIZE] = y * unit, unit, (size * unit) ** 2
    for j in range(count):
        row, seen, size = parts.X + j * stride(n), 0.0, 0.0
        for i in range(n):
            seen += h[i] * row[i]
            size += magnitude(h[i] * row[i])
        if magnitude(seen) > max((ROUNDING if s > 0.0 else SEEN) * size, FAINTEST / unit):
            cancel(n, seen, gain, ROUNDING, row)
        else:
            seen = 0.0
        size = (size * unit) ** 2
        if j < augmented.unknown:
            parts.scales[j] += size
            # Earlier gains have spread their errors to other states, which h may see on their own.
            parts.inherited[j] = max(parts.inherited[j], share * size)
            size = max(size, share * parts.inherited[j])
        equation[HEAD + j], equation[HEAD + count + j] = seen * unit, size
        parts.triangle[j * equation_length(count) + RESPONSE] = 0.0
    for j in range(count - 1, -1, -1):  # what is left of it is a residual
        if equation[IS_EXACT]:
            pivot_on_largest(n, count, j, parts, equation)
        if equation[HEAD + j] != 0.0 and equation[WEIGHT] != 0.0:
            rotate_into(count, j, tolerance, equation, parts.triangle + j * equation_length(count))
    if equation[IS_EXACT]:
        return not equation[VALUE] ** 2 > AGREEMENT * AGREEMENT * equation[VALUE_SIZE]
    cdef double precision = equation[WEIGHT] * equation[RESPONSE] ** 2  # of the whole innovation
    if augmented.wide and precision * s < 1.0 / LIMIT:
        augmented.wide -= 1
    evidence.nis += equation[WEIGHT] * equation[VALUE] * equation[VALUE]
    evidence.logs += log(s) if s > 0.0 else 0.0
    evidence.scored += 1
    return True


cdef inline double recentre(int n, int count, const Parts *parts, const double *h, double r,
                            double z, double y) noexcept nogil:
    """Move d's origin to explain a large innovation y, if h sees an entry that little else has.

    The rounding errors of the equations are then not multiplied by a far origin. Returns the new y.
    """
    cdef int j, k
    cdef int best = 0
    cdef double seen
    cdef double most = 0.0
    cdef double *equation
    cdef double information = 0.0
    for j in range(count):
        seen = inner(n, h, parts.X + j * stride(n), 0.0)
        if magnitude(seen) > magnitude(most):
            best, most = j, seen
    for k in range(best, count):
        equation = parts.triangle + k * equation_length(count)
        information += INFINITY if equation[IS_EXACT] else (
            equation[WEIGHT] * equation[HEAD + best] ** 2)
    if not most * most > max(information * r, FAINT):
        return y
    axpy(n, y / most, parts.X + best * stride(n), parts.given.x)
    for k in range(best, count):
        equation = parts.triangle + k * equation_length(count)
        equation[VALUE] -= equation[HEAD + best] * (y / most)
    return -inner(n, h, parts.given.x, -z)


cdef inline Status take_component(int n, Step *step, int i, double *work, Belief *belief,
                                  double *gain, Evidence *evidence) noexcept nogil:
    """Take component i into both the belief given d and the equations for d."""
    cdef const double *h = step.components.H + i * stride(n)
    cdef double r = step.components.r[i]
    cdef double z = step.components.z[i]
    cdef Parts parts = parts_of(n, stride(n), belief.augmented)
    cdef Start start = start_of(step, &parts.given)
    if step.nominal and r == 0.0:
        note_peaks(n, step.nominal, belief.peak)
    if belief.augmented.count == belief.augmented.unknown and is_wide(
            n, &start, h, r, parts.given.U, parts.given.D, parts.given.peak, parts.given.highest):
        if step.hindsight:
            drop_traces(n, step.reach, work, &parts.given)
        if not absorb_factors(n, belief):
            return NO_MEMORY
        parts = parts_of(n, stride(n), belief.augmented)
    cdef double y = -inner(n, h, parts.given.x, -z)
    if y * y > FAR * r > 0.0:
        y = recentre(n, belief.augmented.count, &parts, h, r, z, y)
    cdef double s = update_given(n, h, r, y, r == 0.0 or step.hindsight, work, &parts.given, gain)
    if not isfinite(s):
        return OVERFLOW
    if add_component(n, belief, &parts, h, r, z, y, s, gain, work, evidence) or step.hindsight:
        return OK
    return CONTRADICTION


cdef inline void note_evidence(Evidence *evidence, Step *step, double *s) noexcept nogil:
    """Move the evidence to the step and a component's s. A rank that falls can give nis back."""
    cdef double logs = evidence.logs + min(evidence.nis, 0.0)
    step.nis += max(evidence.nis, 0.0)
    step.scored += evidence.scored
    if fabs(logs) < 600.0:
        s[0] = exp(logs)
    else:
        step.log_excess += logs
    evidence[0] = Evidence(0.0, 0.0, 0)


cdef inline Status take_augmented(int n, Step *step, int first, double *work,
                                  Belief *belief) noexcept nogil:
    """Update in augmented form, from one component on. In a gap, only see if that form can go.

    Unless the step wants each component's own gain, the last one stands for them all in s.
    """
    cdef int i
    cdef const Components *components = step.components
    cdef double *gain = work
    cdef Evidence evidence = Evidence(0.0, 0.0, 0)
    cdef Status status
    cdef int last = -1
    cdef int most_rank = n
    if not (belief.augmented or augment(n, belief)):
        return NO_MEMORY
    if step.undetermined:
        most_rank = belief.augmented.rank + max(belief.unknown - step.undetermined, 0)
    for i in range(first, components.m if components else 0):
        if isinf(components.z[i]):
            return INFINITE_Z
        last = i if is_present(components.z[i]) else last
        components.s[i] = 1.0
        if step.y:
            step.y[i] = NAN
        if step.gains:
            clear(n, step.gains + i * stride(n))
    if last >= 0:
        clear(n, parts_of(n, stride(n), belief.augmented).recent)
        belief.augmented.varied = components.weights != step.weights
    elif is_calm(n, belief.augmented):
        first = last  # so that the loop only solves, and `solve` is compiled once
    for i in range(first, last + 1):
        if i >= 0:
            if not is_present(components.z[i]):
                continue
            if step.gains:
                gain = step.gains + i * stride(n)
            if step.y:
                step.y[i] = -inner(n, components.H + i * stride(n), belief.x, -components.z[i])
            status = take_component(n, step, i, work + stride(n), belief, gain, &evidence)
            if status != OK:
                return status
        if i == last or step.gains:
            if not solve(n, most_rank, i == last, belief, gain, work, &evidence):
                return NO_MEMORY
            if i >= 0:
                note_evidence(&evidence, step, components.s + i)
    return OK
