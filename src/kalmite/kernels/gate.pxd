# cython: cdivision=True
# When a gate gives way, and how. For plain rows only.
#
# A measurement passes if y' S^-1 y is within the limit: `note_pass` each component in a run.
# Otherwise `judge` it. On GATE_JUMP, add `jump` to the diagonal of P and try it again. If it then
# passes, keep that and clear its components' runs. If not, and on GATE_OPEN, take it with P as it
# was. Call `note_reads` for whatever is taken.
#
# Each component of each sensor has a run: `run_size` numbers, which start as zeros. `runs` holds m
# of them. `variances`, `reads`, `jump` and Ph = P h hold n numbers, and hPh is h' P h.

from kalmite.kernels.linalg cimport clear, dot
from kalmite.kernels.target cimport is_present, real

cdef enum:
    GATE_REJECT
    GATE_OPEN
    GATE_JUMP

cdef enum:
    GATE_WAIT = 3  # the fewest measurements that tell offset, drift and scatter apart
    GATE_SETBACK = 2  # for a good pass, so up to two thirds may be outliers
    GATE_OPEN_RUN = 6  # an open gate's shortest run, which three good passes end
    GATE_LONGEST_OPEN_RUN = 18  # and the longest, so that it soon shuts after a burst
    GATE_WILD = 100  # a wild innovation is ten times as far out as the one before it
    GATE_STEP_RATIO = 3  # the most by which the steps of a drift differ, as in 1, 4, 9
    GATE_RIVAL = 20  # a rival's state explains over 1 part in so many of h P h'
    GATE_SHIFT_ROOM = 10  # variance for a squared shift, so that it passes with ease
    GATE_DRIFT_NOISE = 8  # times r: (2 deviations)^2 of the difference of two errors
    GATE_DRIFT_ROOM = 3  # variance for a squared drift beyond that

cdef enum:
    RUN_LENGTH  # its rejections, less the setbacks
    RUN_AGREEING  # those that agreed with the one before, less a setback for each other
    RUN_DISTANCE  # the last innovation's square, over its variance
    RUN_WILD  # the wild measurements since then, which count for nothing else
    RUN_CHANGE  # the part of the last innovation that the shift did not predict
    RUN_DRIFT  # the sum of those changes, since the last that did not agree
    RUN_REJECTED  # 1 if its last measurement was rejected
    RUN_CONTESTED  # 1 if another sensor of its states was taken during the run
    RUN_COUPLED  # 1 if another sensor or component read states correlated with its own
    RUN_OPEN  # 1 while the gate stands open
    RUN_SHIFT  # n numbers: a change of the state that would explain the innovations


cdef inline int run_size(int n) noexcept nogil:
    """The shift is followed by the n `reads` as they were at the last rejection."""
    return RUN_SHIFT + 2 * n


cdef inline int next_stamp(int stamp) noexcept nogil:
    """The number of the next measurement that is taken. An int may have only 16 bits."""
    return stamp + 1 if stamp < 32748 else 0


cdef inline real count_present(int m, const real *z) noexcept nogil:
    """How many components of z are not missing."""
    cdef int i
    cdef real count = 0.0
    for i in range(m):
        if is_present(z[i]):
            count += 1.0
    return count


cdef inline void note_reads(int n, int m, const real *H, const real *z, int stamp,
                            int *reads) noexcept nogil:
    """Stamp each state that a measurement reads, when it is taken."""
    cdef int i, j
    for i in range(m):
        if is_present(z[i]):
            for j in range(n):
                if H[i * n + j] != 0.0:
                    reads[j] = stamp


cdef inline bint is_poor(int m, const real *z, real distance) noexcept nogil:
    """Whether a y' S^-1 y that passed is over 1.5 times its mean. About a fifth of good ones are.

    Outliers leave the passes between them good. Noise that exceeds R makes most of them poor.
    """
    return distance > 1.5 * count_present(m, z)


cdef inline bint note_pass(int n, const real *h, real r, bint poor, real limit, real patience,
                           real *run) noexcept nogil:
    """A pass ends a run if the patience is given. If it is 0, a pass only sets the run back.

    A filter that is wrong still passes now and then, which must not make it wait all over again.
    A poor pass even counts as half a rejection. And a pass says little if its h hardly sees the
    shift that was rejected, as happens in a regression. Returns whether it denies the shift.
    """
    cdef real seen = dot(n, h, run + RUN_SHIFT, 1, 0.0)
    cdef bint denies = run[RUN_DISTANCE] <= limit or seen * seen > limit * r
    cdef real setback = <real>GATE_SETBACK if denies else 0.25
    run[RUN_LENGTH] += 0.5 if poor and denies else -setback
    run[RUN_AGREEING] = run[RUN_AGREEING] - setback if run[RUN_AGREEING] > setback else 0.0
    run[RUN_REJECTED] = 0.0
    run[RUN_WILD] = 0.0
    if run[RUN_LENGTH] <= 0.0 or patience != 0.0:
        clear(run_size(n), run)
    return denies


cdef inline void explain(int n, const real *h, const real *variances, real change,
                         real *shift) noexcept nogil:
    """Add `change` to h . shift, by the least move in deviations (Kaczmarz 1937)."""
    cdef int j
    cdef real total = 0.0
    for j in range(n):
        total += h[j] * variances[j] * h[j]
    if total > 0.0:
        for j in range(n):
            shift[j] += h[j] * variances[j] / total * change


cdef inline void note_rejection(int n, const real *h, const real *variances, real y, real s,
                                real limit, real *run) noexcept nogil:
    """Lengthen a run by the innovation y, of variance s.

    Outliers scatter. After a real jump, one shift of the state explains each innovation, whatever
    its h. After a change of rate, they move away from zero by like steps.
    """
    cdef real change = y - dot(n, h, run + RUN_SHIFT, 1, 0.0)
    cdef real ratio = change / run[RUN_CHANGE] if run[RUN_CHANGE] != 0.0 else 0.0
    cdef bint steady = change * change <= 2.0 * limit * s  # as a difference of two innovations
    cdef bint alike = ratio < <real>GATE_STEP_RATIO and ratio * <real>GATE_STEP_RATIO > 1.0
    cdef bint drifting = alike and change * y > 0.0
    cdef real left = run[RUN_AGREEING] - <real>GATE_SETBACK
    if run[RUN_LENGTH] > 0.0 and (steady or drifting):
        run[RUN_AGREEING] += 1.0
        run[RUN_DRIFT] += change
    else:
        run[RUN_AGREEING] = left if left > 1.0 else 1.0
        run[RUN_DRIFT] = 0.0
    run[RUN_CHANGE] = change if run[RUN_LENGTH] > 0.0 else 0.0
    run[RUN_LENGTH] += 1.0
    explain(n, h, variances, change, run + RUN_SHIFT)
    run[RUN_DISTANCE] = y * y / s if s > 0.0 else 0.0
    run[RUN_WILD] = 0.0
    run[RUN_REJECTED] = 1.0


cdef inline bint is_wild(real distance, real limit, const real *run) noexcept nogil:
    """Whether a measurement is an outlier even for its run. The third in a row is not."""
    cdef real usual = run[RUN_DISTANCE] if run[RUN_DISTANCE] > limit else limit
    if run[RUN_LENGTH] <= 1.0 or run[RUN_WILD] + 1.0 >= <real>GATE_WAIT:
        return False
    return distance / <real>GATE_WILD > usual


cdef inline bint explains_much(real covariance, real hPh, real variance) noexcept nogil:
    """Whether a state of this variance explains a fair part of h . x."""
    return hPh > 0.0 and covariance / hPh * covariance * <real>GATE_RIVAL > variance


cdef inline void note_rivals(int n, const real *Ph, real hPh, const real *variances,
                             const int *reads, real *run) noexcept nogil:
    """Look for a sensor, taken since the last rejection, of a state that h . x correlates with."""
    cdef int j
    cdef real *before = run + RUN_SHIFT + n
    for j in range(n):
        if run[RUN_REJECTED] != 0.0 and before[j] != <real>reads[j]:
            if Ph[j] != 0.0:
                run[RUN_COUPLED] = 1.0
            if explains_much(Ph[j], hPh, variances[j]):
                run[RUN_CONTESTED] = 1.0
        before[j] = <real>reads[j]


cdef inline void note_partners(int n, int m, int i, const real *H, const real *y, const real *Ph,
                               real hPh, const real *variances, real *run) noexcept nogil:
    """Look for another component that reads a state which component i only correlates with."""
    cdef int j, k
    for j in range(n):
        if H[i * n + j] == 0.0 and explains_much(Ph[j], hPh, variances[j]):
            for k in range(m):
                if H[k * n + j] != 0.0 and is_present(y[k]):
                    run[RUN_COUPLED] = 1.0


cdef inline bint is_due(real share, real patience, const real *run) noexcept nogil:
    """Whether a run is too long. An update would correct this `share` of the innovation.

    A patience of 0 waits as long as a filter with no gate would take to follow, which is 1 / share
    measurements and at least GATE_WAIT. It waits twice as long if they do not agree.
    """
    cdef real half = 0.5 * run[RUN_LENGTH]
    cdef real evidence = run[RUN_AGREEING] if run[RUN_AGREEING] > half else half
    if patience > 0.0:
        return run[RUN_LENGTH] > patience
    return evidence >= <real>GATE_WAIT and evidence * share >= 1.0


cdef inline bint agrees(real share, const real *run) noexcept nogil:
    """Whether a run's innovations point to a jump. Two thirds of them must agree.

    They may come to while the gate stands open, and then the wait starts again.
    """
    if run[RUN_OPEN] != 0.0:
        return run[RUN_AGREEING] >= <real>GATE_OPEN_RUN and run[RUN_AGREEING] * share >= 1.0
    return 1.5 * run[RUN_AGREEING] >= run[RUN_LENGTH]


cdef inline void add_jump(int n, const real *Ph, real hPh, real r, const real *variances,
                          const real *run, real *jump) noexcept nogil:
    """Raise the variances in `jump` to make room for a run's shift, which only h's states have.

    The state that shifts by the most deviations gets the most room. One that h hardly reads, as
    a position sensor on a lever reads the attitude, gets next to none.

    A drift beyond the noise frees the states that drive those too, as far as they are correlated.
    Not so in a fused filter, where a frozen position would free the attitude and turn it over.
    """
    cdef int j
    cdef const real *shift = run + RUN_SHIFT
    cdef real excess = run[RUN_DRIFT] * run[RUN_DRIFT] - <real>GATE_DRIFT_NOISE * r
    cdef real most = 0.0
    cdef real variance
    for j in range(n):
        if shift[j] * shift[j] > most * variances[j] and variances[j] > 0.0:
            most = shift[j] * shift[j] / variances[j]
    for j in range(n):
        variance = shift[j] * shift[j]
        if variance < most * variances[j]:
            variance *= variance / variances[j] / most
        variance *= <real>GATE_SHIFT_ROOM
        if excess > 0.0 and hPh > 0.0 and run[RUN_COUPLED] == 0.0:
            variance += <real>GATE_DRIFT_ROOM * Ph[j] / hPh * excess * (Ph[j] / hPh)
        if variance > jump[j]:
            jump[j] = variance


cdef inline bint is_off(int m, int i, const real *y, const real *hPh, const real *r,
                        real limit) noexcept nogil:
    """Whether component i alone takes more than its share of the limit."""
    return y[i] * y[i] * count_present(m, y) > limit * (hPh[i] + r[i])


cdef inline int judge(int n, int m, const real *H, const real *PH, const real *hPh, const real *r,
                      const real *y, const real *variances, const int *reads, bint contested,
                      real limit, real patience, real *runs, real *jump) noexcept nogil:
    """Count a measurement that did not pass, and say what to do with it.

    Component i has the innovation y[i], or NaN, of variance hPh[i] + r[i]. Row i of PH is P h for
    row i of H, and `variances` is the diagonal of P. `contested` says that a sensor has been taken
    without `note_reads`. The component that is furthest out decides.

    All the components are kept out together, so the quickest one ends the wait. A jump needs
    innovations that agree, and no other sensor that bears the filter out.
    Any other run opens the gate, so the filter does what it would with none, until the run ends.
    If the patience is 0, a wild measurement is rejected even then.
    """
    cdef int i
    cdef int size = run_size(n)
    cdef int worst = -1
    cdef real furthest = 0.0
    cdef real share
    cdef real most_share = 0.0
    cdef real *run
    cdef int verdict = GATE_OPEN
    for i in range(m):
        if is_present(y[i]) and y[i] * y[i] > furthest * (hPh[i] + r[i]) and hPh[i] + r[i] > 0.0:
            furthest = y[i] * y[i] / (hPh[i] + r[i])
            worst = i
    if worst < 0:
        return GATE_REJECT
    run = runs + worst * size
    if patience == 0.0 and is_wild(furthest, limit, run):
        run[RUN_WILD] += 1.0
        return GATE_REJECT
    for i in range(m):
        if is_present(y[i]):
            note_rivals(n, PH + i * n, hPh[i], variances, reads, runs + i * size)
            note_partners(n, m, i, H, y, PH + i * n, hPh[i], variances, runs + i * size)
            note_rejection(n, H + i * n, variances, y[i], hPh[i] + r[i], limit, runs + i * size)
            if hPh[i] > most_share * (hPh[i] + r[i]):
                most_share = hPh[i] / (hPh[i] + r[i])
    share = hPh[worst] / (hPh[worst] + r[worst])
    if run[RUN_OPEN] == 0.0 and not is_due(most_share, patience, run):
        return GATE_REJECT
    if run[RUN_COUPLED] != 0.0 and 4.0 * run[RUN_DRIFT] * run[RUN_DRIFT] > y[worst] * y[worst]:
        contested = True  # it is mostly drift, which a jump in h's states alone would not stop
    if agrees(share, run) and run[RUN_CONTESTED] == 0.0 and not contested and (
            run[RUN_OPEN] != 0.0 or is_due(share, patience, run)):
        verdict = GATE_JUMP
        run[RUN_AGREEING] = 0.0
    clear(n, jump)
    for i in range(m):
        run = runs + i * size
        if verdict == GATE_JUMP and (i == worst or is_off(m, i, y, hPh, r, limit)):
            add_jump(n, PH + i * n, hPh[i], r[i], variances, run, jump)
        if is_present(y[i]):
            if run[RUN_OPEN] == 0.0 or run[RUN_LENGTH] < <real>GATE_OPEN_RUN:
                run[RUN_LENGTH] = <real>GATE_OPEN_RUN
            elif run[RUN_LENGTH] > <real>GATE_LONGEST_OPEN_RUN:
                run[RUN_LENGTH] = <real>GATE_LONGEST_OPEN_RUN
            run[RUN_OPEN] = 1.0
            run[RUN_REJECTED] = 0.0
    return verdict
