# cython: cdivision=True
# One filter's UD step, with exact sensors and unknown states. It alone names errors.

from libc.float cimport DBL_MAX
from libc.string cimport memcpy

from kalmite._isa.augmented cimport Parts, copy_augmented, drop_augmented, parts_of
from kalmite._isa.augmented_step cimport (
    absorb_factors, augment, follow_assignment, start_of, take_augmented, would_swamp,
)
from kalmite._isa.table cimport (
    CONTRADICTION, INFINITE_Z, NO_MEMORY, OK, OVERFLOW, Belief, Components, Status, Step,
    Transition, lowest_of,
)
from kalmite.kernels.diffuse cimport clear_stretched, predict_directions, rebase, to_echelon
from kalmite.kernels.kalman cimport update_error_gain
from kalmite.kernels.linalg cimport clear, copy, copy_rows, inner
from kalmite.kernels.target cimport LIMIT, ROUNDING, is_present, stride
from kalmite.kernels.ud cimport factor, triangularize
from kalmite.kernels.ud_step cimport (
    UD_CONTRADICTION, UD_FACTORED, UD_INFINITE_Z, UD_STOPPED, Start, ud_conclude, ud_predict,
    ud_step,
)


cdef inline bint copy_factors(int n, const Belief *old, Belief *new) noexcept nogil:
    """False if there is no memory."""
    copy(n, old.x, new.x)
    memcpy(new.highest, old.highest, (n + 3 + old.unknown) * stride(n) * sizeof(double))  # and A
    if old.unknown or old.augmented:
        copy(n, old.E, new.E)
    new.unknown, new.log_scale = old.unknown, old.log_scale
    new.factored = True
    return copy_augmented(old.augmented, new)


cdef inline void move(int n, const Step *step, double *work, Belief *belief) noexcept nogil:
    cdef const Transition *t = step.transition
    ud_predict(n, t.F, t.Q, t.rank, t.G, t.w, t.offset, step.nominal, work, belief.x, belief.P,
               belief.U, belief.D, belief.peak, belief.highest)


cdef inline void move_unknown(int n, const double *F, double *work, Belief *belief) noexcept nogil:
    """The unknown directions' part of a predict, after `move`."""
    cdef int k
    cdef int rank = to_echelon(n, belief.unknown, F, belief.A, belief.E, work)
    cdef double log_scale = rebase(n, belief.unknown, rank, work, belief.A, belief.E)
    belief.unknown = rank
    if belief.augmented:
        return
    belief.log_scale += log_scale
    if clear_stretched(n, rank, work, belief.x):
        for k in range(n):
            clear_stretched(n, rank, work, belief.U + k * stride(n))
        copy_rows(n, n, belief.U, work + 2 * stride(n))
        clear(n * stride(n), belief.U)
        copy(n, belief.D, work)
        triangularize(n, n, work + 2 * stride(n), work, ROUNDING, work + stride(n), belief.U,
                      belief.D)
        clear(n, belief.highest)


cdef inline void predict_start(int n, const Step *step, double *work,
                               Belief *belief) noexcept nogil:
    """Predict in place, with unknown directions or in augmented form."""
    cdef int k
    cdef const double *F = step.transition.F
    cdef Parts parts
    if belief.augmented:
        parts = parts_of(n, stride(n), belief.augmented)
        predict_directions(n, belief.augmented.count, F, work, parts.X)
        belief.augmented.calm += belief.augmented.count == belief.augmented.unknown
    for k in range(2 if belief.augmented else 1):
        move(n, step, work, &parts.given if k else belief)
    if belief.augmented and step.components and is_present(step.components.z[0]):
        predict_directions(n, belief.unknown, F, work, belief.A)  # the update counts them afresh
    elif belief.unknown:
        move_unknown(n, F, work, belief)
    if belief.augmented:
        copy(n, belief.x, parts.shown)


cdef inline bint begin(int n, const Step *step, double *work) noexcept nogil:
    """Make the step's new belief a factored copy of its old. False if there is no memory."""
    cdef int i
    cdef Belief *new = step.new
    if step.old.factored:
        if not copy_factors(n, step.old, new):
            return False
        if new.augmented:
            follow_assignment(n, new)
            return True
    else:
        copy(n, step.old.x, new.x)
        factor(n, step.old.P, work, new.U, new.D)
        clear(n, new.peak)
        drop_augmented(new)
        new.unknown, new.log_scale = 0, 0.0
        for i in range(n):
            new.highest[i] = step.old.P[i * stride(n) + i]
    # Only factors that no step has used yet, and so have no peaks, can hold a huge prior.
    if step.transition and inner(n, new.peak, new.peak, 0.0) == 0.0:
        if would_swamp(n, step.transition, new.highest, work):
            return augment(n, new) and absorb_factors(n, new)
    return True


cdef inline bint awaits_sensor(int n, const Step *step) noexcept nogil:
    """Whether the model's sensor, which this step has not read in full, will need the factors.

    Its own alarm would ring too late to redo the predicts on plain P in between.
    """
    if not step.weights or (step.components and step.scored == step.components.m):
        return False
    return ((step.old.factored or not step.transition)
            and not update_error_gain(n, step.weights, step.new.P) < LIMIT)


cdef inline Status factored_step(int n, Step *step, double *work) noexcept nogil:
    """`ud_step`, or the augmented form where a start needs that. work holds `factored_rows`."""
    cdef int i
    cdef Transition t = Transition(NULL, NULL, NULL, 0, NULL, NULL)
    cdef Components c = Components(0, NULL, NULL, NULL, NULL, NULL)
    cdef Belief *new = step.new
    cdef Belief *prior = step.prior if step.transition and step.components else NULL
    cdef double variance
    cdef int reached = 0
    cdef int outcome = UD_STOPPED
    cdef Status status
    if not begin(n, step, work):
        return NO_MEMORY
    if step.components:
        c = step.components[0]
    if step.transition and (new.unknown or new.augmented):
        predict_start(n, step, work, new)
        if prior and not copy_factors(n, new, prior):
            return NO_MEMORY
    elif step.transition:
        t = step.transition[0]
        if prior:
            drop_augmented(prior)
            prior.factored, prior.unknown, prior.log_scale = True, 0, new.log_scale
    step.nis, step.scored, step.log_excess = 0.0, 0, 0.0
    cdef Start start = start_of(step, new)
    if not new.augmented:
        outcome = ud_step(n, c.m, &start, t.F, t.Q, t.rank, t.G, t.w, t.offset, c.H, c.r, c.z,
                          c.weights, step.nominal, step.hindsight, work,
                          prior.x if prior and t.F else NULL, new.x, new.P, new.U, new.D, new.peak,
                          new.highest, step.gains, step.y, c.s, &reached, &step.scored, &step.nis)
    if outcome == UD_STOPPED:
        if c.m or step.transition:
            status = take_augmented(n, step, reached, work, new)
            if status != OK:
                return status
        outcome = ud_conclude(n, c.m, c.r, c.z, c.s, c.weights, step.nominal, work, new.x, new.P,
                              new.U, new.D, new.highest)
    if outcome > UD_STOPPED:
        return (INFINITE_Z if outcome == UD_INFINITE_Z
                else CONTRADICTION if outcome == UD_CONTRADICTION else OVERFLOW)
    new.factored = outcome == UD_FACTORED or new.unknown or new.augmented or awaits_sensor(n, step)
    for i in range(n):
        variance = new.P[i * stride(n) + i]
        if new.factored:
            new.highest[i] = min(max(variance, new.highest[i]), DBL_MAX)
        else:
            lowest_of(new)[i] = variance
    return OK
