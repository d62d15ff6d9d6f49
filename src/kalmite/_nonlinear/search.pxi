# One column of a Jacobian, where the first steps are in doubt. The steps shrink until the slopes
# converge, as in Ridders (1982). A function that turns smooth all at once has shown the inside of a
# guard or of its own rounding, and a slope that converged outside is kept. With no convergence
# there is no tangent, and the secant over one deviation stands in for it.

cdef extern from *:
    """
    #define KALMITE_SLOPE_ERROR 4e-9 /* the relative error of a slope that is left alone */
    #define KALMITE_STEP_RATIO 12.37 /* not whole, or rounding errors and ripples would repeat */
    #define KALMITE_GUARD_REACH 3.7 /* how many deviations away the end of a guard is sought */
    #define KALMITE_STAIR_REACH 3e3 /* and the next value of an output that is rounded */
    """
    const double SLOPE_ERROR "KALMITE_SLOPE_ERROR"
    const double STEP_RATIO "KALMITE_STEP_RATIO"
    const double GUARD_REACH "KALMITE_GUARD_REACH"
    const double STAIR_REACH "KALMITE_STAIR_REACH"


cdef inline double shortest_step(Function g, int k) noexcept:
    return max(1e3 * ROUNDING * fabs(g.x[k]), 1e-30 * min(g.widths[k], 1.0))


cdef inline double local_step(Function g, int k) noexcept:
    """A step that no vague prior has stretched. A longer one may pass over a bump on a line."""
    return 1e-3 * max(fabs(g.x[k]), 1.0)


cdef double trial(Function g, int k, double step) except -1.0:
    """Probe with the longest step up to this one that works, if only on one side, and return it."""
    cdef int i
    cdef double taken
    g.silence()
    while step > shortest_step(g, k):
        taken = g.try_probe(k, step)
        if taken:
            return taken
        for taken in (step, -step):
            try:
                taken = g.change(k, taken, g.rise)
            except Exception:
                continue
            for i in g.angles:
                g.rise[i] = wrap(g.rise[i])
            for i in range(g.m):
                g.rise[i], g.bend[i] = g.rise[i] / taken, 0.0
            return fabs(taken)
        step /= STEP_RATIO
    return g.probe(k, step, g.rise, g.bend)  # the function's own error


cdef inline double extrapolate(double rise, double other, double q) noexcept:
    """Richardson's limit of two rises, where the first one's step is q times the other's."""
    return (rise - q * q * other) / (1.0 - q * q)


cdef void refine(Function g, int k, int i, double step, double q, double first) noexcept:
    """Offer output i the last trial, whose step was q times the one before."""
    cdef SlopeEstimate *e = &g.estimates[i]
    cdef double *best = &g.rises[k * g.m + i]
    cdef double rise = g.rise[i]
    cdef double change = 2.0 * step * fabs(rise) + fabs(g.bend[i])
    # The bend reveals a kink. But it rests on the value at x, which a guard may have replaced.
    cdef double gap = fabs(rise - e.rise) + (
        0.0 if e.flat and e.secant else fabs(g.bend[i] - q * q * e.bend) / step)
    cdef double noise = ROUNDING * ((fabs(g.value[i]) + fabs(rise * g.x[k])) / step + fabs(rise))
    cdef double error = gap + noise
    cdef bint straight = gap <= 4.0 * noise
    cdef bint sudden = (0.0 if straight else 100.0 * gap) + 40.0 * noise < q * q * e.gap
    # So faint a ripple is rounding too, as that of (1 - cos(w)) / w near zero.
    cdef bint faint = (e.gap < gap and step < local_step(g, k)
                       and gap * step < 1e-6 * e.scale * min(g.widths[k], 1.0))
    if e.converged and step < g.widths[k] and (sudden and e.gap > e.error or faint):
        e.precise, e.done = False, True
        e.least = min(e.least, 100.0 * gap * step) if faint else e.least
        return
    # A slope counts if it is surer than the best, or rules the best out.
    if change and (error < e.error or 20.0 * error < fabs(rise - best[0])):
        best[0] = extrapolate(rise, e.rise, q) if fabs(rise) > error else 0.0
        e.error = error
        e.converged = error <= 0.01 * max(fabs(rise), e.scale)
        straight |= q * q * gap <= 0.5 * SLOPE_ERROR * fabs(rise) + noise
        e.precise = e.converged and (straight or error <= 1e-6 * max(fabs(rise), e.scale))
    if step > q * first:
        e.side = rise - copysign(0.5 * g.bend[i] / step, rise)
        e.side *= fabs(e.side) > 1e-12 * fabs(rise)
    e.rise, e.bend, e.gap, e.least = rise, g.bend[i], gap, min(e.least, change or INFINITY)
    e.done = straight and (step < min(2.0 * first, local_step(g, k)) or not change)


cdef int take_secants(Function g, int k, double top, double first) except -1:
    """Give a slope to each output whose search has not converged."""
    cdef int i
    cdef bint jumps
    cdef bint guarded = False
    cdef SlopeEstimate *e
    cdef double *best = g.rises + k * g.m
    cdef double step = trial(g, k, max(g.widths[k], first))
    for i in range(g.m):
        e = &g.estimates[i]
        if e.converged:
            continue
        jumps = fabs(e.rise) > 1e3 * e.scale
        if jumps and 0.0 < fabs(e.side) <= e.scale:  # x ends a smooth piece, as 0 does in x % 360
            best[i] = e.side
        elif not (e.rise or e.bend or two_sided(g, i, step)):  # as in saturation
            best[i] *= e.error < 0.3 * fabs(best[i])
        elif jumps or e.error > min(0.1 * fabs(g.rise[i]), fabs(g.rise[i] - best[i])):
            best[i] = g.rise[i]
            g.jumps |= jumps
        e.secant *= e.flat and fabs(best[i] - e.secant) > 0.05 * fabs(e.secant)
        guarded |= e.secant != 0.0
    # Secants across a guard agree with each other. Across a dead band they do not.
    if guarded and g.try_probe(k, 0.8 * top):
        for i in range(g.m):
            e = &g.estimates[i]
            if not e.converged and fabs(g.rise[i] - e.secant) < 3e-3 * fabs(e.secant):
                best[i] = extrapolate(g.rise[i], e.secant, 0.8)
    return 0


cdef inline double two_sided(Function g, int i, double step) noexcept:
    """Output i's rise in the last trial, or 0 unless it climbs or falls on both sides."""
    return g.rise[i] if fabs(g.bend[i]) < 1.999 * step * fabs(g.rise[i]) else 0.0


cdef bint search(Function g, int k, double top, double first) except -1:
    """Find column k, from a trial at the `top` step down to the `first` step or below.

    Returns whether the column seems free of noise.
    """
    cdef int i
    cdef bint finished = False
    cdef bint clean = True
    cdef bint converged = True
    cdef double wider
    cdef double step = top
    cdef SlopeEstimate *e = g.estimates
    for i in range(g.m):
        e[i] = SlopeEstimate(
            rise=g.rise[i], bend=g.bend[i], gap=0.0, side=0.0, error=INFINITY, converged=False,
            scale=fabs(g.rise[i]) + fabs(g.bend[i]) / top, secant=two_sided(g, i, top),
            least=2.0 * top * fabs(g.rise[i]) + fabs(g.bend[i]) or INFINITY, precise=False,
            done=False, flat=g.steps[k] and not (g.rises[k * g.m + i] or g.bends[k * g.m + i]))
    while not finished and step > STEP_RATIO * shortest_step(g, k):
        wider, step, finished = step, trial(g, k, step / STEP_RATIO), True
        for i in range(g.m):
            if not e[i].done:
                refine(g, k, i, step, step / wider, first)
            finished &= e[i].done
    for i in range(g.m):
        clean &= e[i].precise or e[i].flat
        converged &= e[i].converged
    if not converged:
        take_secants(g, k, top, first)
    return clean


cdef int outgrow_rounding(Function g, int k, double step) except -1:
    """After a `search` from this step, lengthen it until rounded outputs show four digits of slope.

    A rounded output stands still at the end of each step, which one beyond a dead band does not.
    Its least change bounds its rounding error, and each slope must lie within that of the last.
    """
    cdef int i, j
    cdef bint wanted = False
    cdef double far = 0.0
    cdef double spread, change
    cdef double shorter = 0.0
    cdef double *beyond = g.spare
    cdef double *best = g.rises + k * g.m
    cdef SlopeEstimate *e
    for i in range(g.m):
        wanted |= g.estimates[i].least == INFINITY
    try:  # one far step shows which outputs do not depend on this state at all
        far = wanted and g.change(k, g.reach(k, STAIR_REACH), beyond)
    except Exception:
        pass
    for i in range(g.m):
        e = &g.estimates[i]
        e.done = e.precise and not e.flat if e.least < INFINITY else not (far and beyond[i])
    while shorter < g.reach(k, STAIR_REACH * STAIR_REACH):
        wanted = False
        for i in range(g.m):
            e, spread = &g.estimates[i], 0.0
            for j in range(k + 1):
                spread += g.widths[j] * fabs(g.rises[j * g.m + i])
            e.done |= e.least * g.widths[k] < 1e-4 * spread * (shorter or step)
            wanted |= not e.done
        if not wanted:
            break
        try:
            step = g.probe(k, step, g.rise, g.bend)
            g.change(k, step * (1.0 + 1e-6), beyond)
        except Exception:
            break
        for i in range(g.m):
            e, change = &g.estimates[i], 2.0 * step * fabs(g.rise[i])
            e.least = min(e.least, change + fabs(g.bend[i]) or INFINITY)
            e.done |= shorter * fabs(g.rise[i] - e.rise) > 0.5 * e.least
            if (shorter and not e.done and change > 8.0 * max(e.least, 2.0 * fabs(g.bend[i]))
                    and step * fabs(g.rise[i] - best[i]) > 0.5 * e.least):
                best[i] = g.rise[i]
            e.rise, e.done = g.rise[i], e.done or beyond[i] != g.ahead[i]
        shorter, step = step, step * STEP_RATIO
    return 0
