# A function's tangent at x, by differences whose steps come from x and its deviation, so that units
# do not matter. Most columns take one pair of calls. A doubtful one is checked by a second pair,
# and if the two disagree, it is left to `search`.

cdef extern from *:
    """
    #define KALMITE_UNEVEN 1.37 /* a first step is this much longer ahead, and shorter behind */
    """
    const double UNEVEN "KALMITE_UNEVEN"


cdef inline int probe_first(Function g, int k, double step) except -1:
    """Fill in direction k's step, rises and bends. A step of zero leaves them all zero."""
    cdef int i
    g.steps[k] = g.probe(k, step, g.rises + k * g.m, g.bends + k * g.m) if step > 0.0 else 0.0
    for i in range(0 if g.steps[k] else g.m):
        g.rises[k * g.m + i] = g.bends[k * g.m + i] = 0.0
    return 0


cdef inline double tangent_step(Function g, int k) noexcept:
    """The first step for state k. One known exactly matters only to an exact sensor."""
    if g.widths[k] == 0.0 and not g.exact:
        return 0.0
    # 6e-6, the cube root of epsilon, balances rounding and curvature on the scale of x. Far from
    # the origin a function's own scale is mostly finer. Longer steps spare `widen`.
    cdef double size = fabs(g.x[k])
    return max(min(6e-6 * size, 2.2e-6 * (size + 100.0)), 1e-5 * g.deviations[k],
               min(1e-4 * size, 1e-3 * g.deviations[k]))


cdef inline void solve_jacobian(Function g) noexcept:
    """Find the Jacobian from the rises along the directions, and the noise that it implies."""
    cdef int i, j, k
    cdef int n = g.n
    cdef int m = g.m
    cdef double share
    cdef double *column = g.spare
    for i in range(m):
        g.noise[i] = ROUNDING * fabs(g.value[i])
    for k in range(n - 1, -1, -1):
        for i in range(m):
            column[i] = g.rises[k * m + i]
        for j in range(k + 1, n):
            share = g.directions[k * n + j]
            for i in range(m if share else 0):
                column[i] -= share * g.jacobian[i * n + j]
        for i in range(m):
            g.jacobian[i * n + k] = column[i]
            g.noise[i] += ROUNDING * fabs(column[i] * g.x[k])


cdef inline bint is_vague(Function g, int k) noexcept:
    """Whether state k's deviation dwarfs its x, so that neither tells the function's scale."""
    return g.widths[k] > fabs(g.x[k]) * (1.0 if g.steps[k] > 1.0 else 100.0)


cdef inline int probe_axis(Function g, int k) except -1:
    """`probe_first`, with steps that suit a tangent. If the function fails, the step is zero.

    Rounding and points of inflection hide from equal steps, but bend uneven ones. An output that
    stands still may be inside a guard around zero, so then the step back is long, if it can be.
    """
    cdef int i
    cdef int still = 0
    cdef bint straight = False
    cdef double ahead
    cdef double step = UNEVEN * tangent_step(g, k)
    cdef double back = g.reach(k, GUARD_REACH)
    cdef double *rise = g.rises + k * g.m
    cdef double *bend = g.bends + k * g.m
    g.hides[k] = False
    if not step:
        return probe_first(g, k, 0.0)
    g.silence_near_edge(k, step)
    try:
        g.steps[k] = step = g.change(k, step, g.ahead)
        for i in range(g.m):
            ahead, rise[i], bend[i] = g.value[i] + g.ahead[i], 0.0, 0.0
            g.resolved[i] |= g.ahead[i] != 0.0 and ahead != <float>ahead
            still += g.ahead[i] == 0.0
        if still == g.m:  # `moves_far_away` takes the step back, for all such states at once
            return 0
        if still and fabs(g.x[k]) < 0.5 * back and not is_vague(g, k):
            straight = is_straight(g, k, back)
        if not straight:
            g.fit_parabola(k, step, step / (UNEVEN * UNEVEN), rise, bend)
    except Exception:
        probe_first(g, k, 0.0)
    return 0


cdef inline bint is_straight(Function g, int k, double back) except -1:
    """Fit column k with a long step back. Returns whether it bends too little for that to harm."""
    cdef int i
    cdef bint straight = True
    cdef double *rise = g.rises + k * g.m
    cdef double *bend = g.bends + k * g.m
    g.silence()
    try:
        g.fit_parabola(k, g.steps[k], back, rise, bend)
    except Exception:
        return False
    for i in range(g.m):
        straight &= fabs(bend[i]) * back <= 6e-4 * g.steps[k] * g.steps[k] * fabs(rise[i])
        g.hides[k] |= g.ahead[i] == 0.0 and g.behind[i] != 0.0
    return straight


cdef inline bint is_idle(Function g, int k) noexcept:
    """Whether state k's first step has moved no output."""
    cdef int i
    for i in range(k * g.m, (k + 1) * g.m):
        if g.rises[i] or g.bends[i]:
            return False
    return g.steps[k] > 0.0


cdef inline bint moves_far_away(Function g, bint idle, double deviations) except -1:
    """Whether one long step finds what the first steps have missed, as they do in float32.

    It moves the idle states and watches every output, or moves every state and watches the outputs
    that are not resolved.
    """
    cdef int i
    cdef double step
    cdef bint moved = False
    cdef bint watched = False
    for i in range(g.m):
        watched |= idle or not g.resolved[i]
    for i in range(g.n if watched else 0):
        step = max(g.reach(i, deviations), fabs(g.x[i]) / 16.0)
        g.point[i] = g.x[i]
        if is_idle(g, i) if idle else g.widths[i] > 0.0:
            g.point[i] -= step * (1.0 + 1.0 / (i + M_PI))  # unequal shares do not cancel
            moved = True
    if not moved:
        return False
    g.silence()
    try:
        g.evaluate(g.point, g.rise)
    except Exception:
        return deviations == 1.0 or moves_far_away(g, idle, 1.0)
    for i in range(g.m):
        if g.rise[i] != g.value[i] and (idle or not g.resolved[i]):
            return True
    return False


cdef inline double tolerance(Function g, int i) noexcept:
    """The change in output i that is too small to matter beside those that the first steps made."""
    cdef int k
    cdef double largest = 0.0
    for k in range(g.n):
        largest = max(largest, g.steps[k] * fabs(g.rises[k * g.m + i]), fabs(g.bends[k * g.m + i]))
    return g.noise[i] + 2.5 * SLOPE_ERROR * largest


cdef inline bint is_bent(Function g, int k) noexcept:
    """Whether column k's first pair shows more curvature than one pair can cope with."""
    cdef int i
    cdef double bend
    cdef double slight = min(3e-4, 50.0 * g.steps[k] / (UNEVEN * fabs(g.x[k]) or g.steps[k]))
    for i in range(g.m):
        bend = fabs(g.bends[k * g.m + i]) - slight * g.steps[k] * fabs(g.rises[k * g.m + i])
        if bend > 2.0 * g.noise[i] and bend > 2.0 * tolerance(g, i):
            return True
    return False


cdef inline bint is_doubtful(Function g, int k) noexcept:
    """Whether column k is bent, or x and its deviation disagree on how long a step should be."""
    return not is_idle(g, k) and (
        g.hides[k] or not 0.0 < g.steps[k] <= g.widths[k] or is_vague(g, k) or is_bent(g, k))


cdef bint is_confirmed(Function g, int k, double step) noexcept:
    """Whether the first pair and the last trial could both come from one smooth curve."""
    cdef int i
    cdef double gap, slack, bend
    cdef double q = g.steps[k] / step
    for i in range(g.m if q else 0):
        gap, bend = g.steps[k] * fabs(g.rise[i] - g.rises[k * g.m + i]), g.bends[k * g.m + i]
        slack = tolerance(g, i) * max(q * q, 1.0)
        if (gap > slack + 0.25 * (g.steps[k] * fabs(g.rise[i]) + fabs(bend) / q)
                or q * q * gap > slack
                or fabs(bend - q * q * g.bend[i]) > 2.0 * slack + 0.25 * fabs(bend)):
            return False
        if gap <= ROUNDING * fabs(bend) + (4.0 * g.noise[i] if q < 1.0 else 0.0):
            g.rises[k * g.m + i] = g.rise[i]
        elif gap > q * g.noise[i]:
            g.rises[k * g.m + i] = extrapolate(g.rises[k * g.m + i], g.rise[i], q / UNEVEN)
    return q > 0.0


cdef bint check_column(Function g, int k) except -1:
    """Confirm column k by a second pair, or search for it. Returns whether it is free of noise."""
    cdef bint clean = True
    cdef double first = tangent_step(g, k)
    cdef double top = max(g.reach(k, GUARD_REACH), STEP_RATIO * first)
    cdef double step = top
    if first > g.widths[k] or first > local_step(g, k) and not is_bent(g, k):
        step = min(first / STEP_RATIO, 0.01 * local_step(g, k))
    cdef double taken = trial(g, k, step)
    # Two long steps could agree by chance.
    if min(first, step) > local_step(g, k) or not is_confirmed(g, k, taken):
        if step < top and first <= g.widths[k]:
            taken = trial(g, k, top)
        clean = search(g, k, taken, first)
    solve_jacobian(g)
    return clean


cdef inline int widen(Function g) except -1:
    """Lengthen each step whose rounding error matters beside the spread of an output.

    A longer step's rise counts only if it lies within that error, so curvature cannot creep in.
    """
    cdef int i, k
    cdef int m = g.m
    cdef bint strict, bent
    cdef bint changed = False
    cdef double step, longest, spread, wish
    cdef double *allowed = g.spare
    for i in range(m):
        spread = 0.0
        for k in range(g.n):
            spread += g.widths[k] * fabs(g.rises[k * m + i])
        # The UD step would take a slope's error for a view of something new.
        strict = g.exact or g.factored or spread * spread > LIMIT * g.variances[i]
        allowed[i] = spread * (0.01 * EXACT if strict else SLOPE_ERROR)
    for k in range(g.n):
        step, longest = 0.0, max(fabs(g.x[k]), g.widths[k]) / 16.0
        for i in range(m):
            if g.noise[i] * g.widths[k] > allowed[i] * g.steps[k]:
                wish = 4.0 * g.noise[i] * g.widths[k] / allowed[i]
                bent = fabs(g.bends[k * m + i]) > 2.0 * g.noise[i]
                step = max(step, min(wish, g.widths[k]) if bent else wish)
                if not bent:  # at any length, keep six digits
                    longest = max(longest, min(1e-4 * wish, g.reach(k, STAIR_REACH)))
        step = min(step, longest)
        if step > 2.0 * g.steps[k] > 0.0 and g.try_probe(k, step):
            changed = True
            for i in range(m):
                if fabs(g.rise[i] - g.rises[k * m + i]) * g.steps[k] <= g.noise[i]:
                    g.rises[k * m + i] = g.rise[i]
    if changed:
        solve_jacobian(g)
    return 0


cdef inline int find_tangent(Function g) except -1:
    """Set the value and the Jacobian. The directions must be the axes."""
    g.jumps = False
    if g.take_exact_tangent():
        return 0
    g.evaluate(g.x, g.value)
    if g.given_jacobian.target is not None:
        return g.differentiate()
    try:
        take_differences(g)
        return widen(g)
    finally:
        g.end_silence()


cdef int take_differences(Function g) except -1:
    cdef int k
    cdef double first, top
    for k in range(g.m):  # a missing component, or a known state that f passes on, has no slope
        g.resolved[k] = isnan(g.z[k]) or (
            g.m == g.n and not g.deviations[k] and g.value[k] == g.x[k] != 0.0)
    for k in range(g.n):
        # An unknown state has no scale. Its x may be a placeholder's rounding error.
        if isinf(g.deviations[k]):
            g.deviations[k] = 1e3 * max(fabs(g.x[k]), 1.0)
        g.widths[k] = g.deviations[k]
        probe_axis(g, k)
    solve_jacobian(g)
    cdef bint any_hidden = moves_far_away(g, True, STAIR_REACH)
    cdef bint clean = not (any_hidden or moves_far_away(g, False, STAIR_REACH))
    for k in range(g.n):
        if clean and tangent_step(g, k) and is_doubtful(g, k):
            clean = check_column(g, k)
    # Noise may hide in any column, and only long steps rise above it.
    for k in range(0 if clean else g.n):
        first = tangent_step(g, k)
        if first and (any_hidden or not is_idle(g, k)):
            top = trial(g, k, max(g.reach(k, GUARD_REACH), STEP_RATIO * first, fabs(g.x[k]) / 16.0))
            search(g, k, top, first)
            outgrow_rounding(g, k, top)
            solve_jacobian(g)
    return 0
