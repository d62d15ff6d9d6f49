# cython: cdivision=True
# One step on the careful path: factors, exact sensors and unknown states. It alone names errors.

from libc.float cimport DBL_MAX
from libc.math cimport isfinite, isinf
from libc.string cimport memcpy

from kalmite._isa.augmented cimport Parts, copy_augmented, drop_augmented, parts_of
from kalmite._isa.augmented_step cimport (
    absorb_factors, augment, follow_assignment, is_wide, take_augmented, would_swamp,
)
from kalmite._isa.table cimport (
    CONTRADICTION, INFINITE_READING, NO_MEMORY, OK, OVERFLOW, Belief, Motion, Readings, Status,
    Step,
)
from kalmite.kernels.algebra cimport add_squares, clear, copy, copy_rows, inner, subtract, transform
from kalmite.kernels.diffuse cimport (
    clear_stretched, predict_directions, rebase, sees_any, to_echelon,
)
from kalmite.kernels.exact cimport note_scales, ud_update, was_pinned
from kalmite.kernels.factored cimport (
    can_leave, factor, pivoted_ldl, predict_factors, triangularize, ud_to_covariance,
)
from kalmite.kernels.kalman cimport risk
from kalmite.kernels.target cimport LIMIT, ROUNDING, any_read, stride


cdef inline bint copy_factors(int n, const Belief *old, Belief *new) noexcept nogil:
    """False if there is no memory."""
    copy(n, old.x, new.x)
    memcpy(new.low, old.low, (n + 3 + old.unknown) * stride(n) * sizeof(double))  # to A's last row
    if old.unknown or old.augmented:
        copy(n, old.E, new.E)
    new.unknown, new.log_scale = old.unknown, old.log_scale
    new.factored = True
    return copy_augmented(old.augmented, new)


cdef inline void move(int n, const Motion *motion, double *work, Belief *belief) noexcept nogil:
    """Predict x and the factors, in place."""
    cdef double *G = work
    cdef double *w = G + 2 * n * stride(n)
    cdef double *spare = w + 2 * stride(n)
    cdef const double *q = motion.Q if motion.Q else spare
    cdef int k
    cdef int rank = motion.rank
    if rank < 0:
        rank = pivoted_ldl(n, motion.Q, spare, G, w)
    else:
        memcpy(G, motion.G, rank * stride(n) * sizeof(double))
        copy(n, motion.w, w)
    clear(2 * stride(n), spare)
    for k in range(n - 1, -1, -1):  # a lane brings no P, and no earlier row of U reaches state k
        if belief.D[k] != 0.0:
            add_squares(k + 1, belief.D[k], belief.U + k * stride(n), spare + stride(n))
        belief.P[k * stride(n) + k] = spare[stride(n) + k]
    for k in range(0 if motion.Q else rank):
        add_squares(n, w[k], G + k * stride(n), spare)
    note_scales(n, motion.F, q, stride(n) + 1 if motion.Q else 1, belief.x, belief.P,
                spare + stride(n), belief.peak, belief.low)
    predict_factors(n, motion.F, rank, G, w, belief.U, belief.D, spare, belief.U, belief.D)
    transform(n, n, motion.F, belief.x, work)
    if motion.push:
        subtract(n, -1.0, motion.push, work)
    copy(n, work, belief.x)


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
        clear(n, belief.low)


cdef inline void predict_belief(int n, const Step *step, double *work,
                                Belief *belief) noexcept nogil:
    """Predict in place, in either form."""
    cdef int k
    cdef const double *F = step.motion.F
    cdef Parts parts
    if belief.augmented:
        parts = parts_of(n, stride(n), belief.augmented)
        predict_directions(n, belief.augmented.count, F, work, parts.X)
        belief.augmented.calm += belief.augmented.count == belief.augmented.unknown
    for k in range(2 if belief.augmented else 1):
        move(n, step.motion, work, &parts.given if k else belief)
    if belief.augmented and step.readings and any_read(step.readings.z[0]):
        predict_directions(n, belief.unknown, F, work, belief.A)  # the update counts them afresh
    elif belief.unknown:
        move_unknown(n, F, work, belief)
    if belief.augmented:
        copy(n, belief.x, parts.shown)


cdef inline Status take(int n, Step *step, double *work, Belief *belief, int *taken) noexcept nogil:
    """Update in place, up to the first reading that needs the augmented form."""
    cdef int i
    cdef const Readings *readings = step.readings
    cdef const double *h
    cdef double *gain = work
    cdef double s, nis
    work += stride(n)
    for i in range(readings.m):
        h, taken[0] = readings.H + i * stride(n), i
        if step.gains:
            gain = step.gains + i * stride(n)
        if step.y:
            step.y[i] = -inner(n, h, belief.x, -readings.z[i])
        clear(n, gain)
        s = 0.0
        if isinf(readings.z[i]):
            return INFINITE_READING
        if any_read(readings.z[i]):
            if belief.unknown > step.undetermined:
                if sees_any(n, belief.unknown, h, belief.E, work, belief.A):
                    return OK
            if is_wide(n, step, i, belief):
                return OK
            nis = ud_update(n, h, readings.r[i], readings.z[i],
                            readings.r[i] == 0.0 or step.hindsight, work, belief.x, belief.U,
                            belief.D, belief.peak, belief.low, gain, &s)
            if nis < 0.0 and not step.hindsight:
                return CONTRADICTION
            step.nis += nis
            step.scored += s != 0.0
        if not isfinite(s):
            return OVERFLOW
        readings.s[i] = s if s != 0.0 else 1.0
    taken[0] = readings.m
    return OK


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
            new.low[i] = step.old.P[i * stride(n) + i]
    # Only factors that no step has used yet, and so have no peaks, can hold a huge prior.
    if step.motion and inner(n, new.peak, new.peak, 0.0) == 0.0:
        if would_swamp(n, step.motion, new.low, work):
            return augment(n, new) and absorb_factors(n, new)
    return True


cdef inline bint awaits_sensor(int n, const Step *step) noexcept nogil:
    """Whether the model's sensor, which this step has not read in full, will need the factors.

    Its own alarm would ring too late to redo the predicts on plain P in between.
    """
    if not step.weights or (step.readings and step.scored == step.readings.m):
        return False
    return (step.old.factored or not step.motion) and not risk(n, step.weights, step.new.P) < LIMIT


cdef inline Status careful_step(int n, Step *step, double *work) noexcept nogil:
    """work holds `careful_rows`."""
    cdef int i
    cdef const Readings *readings = step.readings
    cdef Belief *new = step.new
    cdef double variance
    cdef int taken = 0
    cdef Status status = OK
    if not begin(n, step, work):
        return NO_MEMORY
    if step.motion:
        predict_belief(n, step, work, new)
    step.nis, step.scored, step.log_excess = 0.0, 0, 0.0
    if readings and step.motion and not copy_factors(n, new, step.prior):
        return NO_MEMORY
    if readings and not new.augmented:
        status = take(n, step, work, new, &taken)
    if status == OK and (readings and taken < readings.m or step.motion and new.augmented):
        status = take_augmented(n, step, taken, work, new)
    if status != OK:
        return status
    ud_to_covariance(n, new.U, new.D, work, new.P)
    for i in range(n):
        if not (isfinite(new.x[i]) and isfinite(new.P[i * stride(n) + i])):
            return OVERFLOW
    if (new.unknown or new.augmented or awaits_sensor(n, step)
            or was_pinned(n, new.x, new.P, new.low)):
        new.factored = True
    elif readings:
        new.factored = not can_leave(n, readings.m, readings.weights, readings.r, readings.z,
                                     readings.s, new.P, new.D)
    else:
        new.factored = not can_leave(n, 0, NULL, NULL, NULL, NULL, new.P, new.D)
    for i in range(n):
        variance = new.P[i * stride(n) + i]
        new.low[i] = min(max(variance, new.low[i]), DBL_MAX) if new.factored else variance
    return OK
