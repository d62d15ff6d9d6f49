# cython: cdivision=True
# A Gaussian times a Student-t of known scale, in one dimension.
#
# Student-t noise of scale sigma is Gaussian with variance R = sigma^2 exp(-u), where exp(u) is
# gamma distributed (Andrews and Mallows 1974). So the posterior is a mixture of Kalman updates,
# which the trapezoid rule sums over u. The weights have one peak or two: "the noise was small and
# the state is off", and "the noise was large". The sum walks out from each until nothing is left.

from libc.math cimport M_PI, exp, expm1, fabs, log, log1p, round, sqrt


cdef struct Lattice:  # the nodes u = j * step
    double dof
    double step
    double growth[2]  # expm1(-step) and expm1(step)
    double cutoff  # the share of the sum below which a walk ends
    double log_weight  # of the node at u = 0


cdef struct Mixed:  # with the innovation y, a prior variance a, and S = a + R
    double log_density  # of y
    double ignored  # the mean of R / S: the share of y that is put down to noise
    double precision  # the mean of 1 / S. The estimate moves by a y times this
    double variance  # of the posterior


cdef struct Sums:  # of the weights over exp(exponent), times 1, R / S, 1 / S and R / S^2
    double exponent
    double mass, ignored, precision, both


cdef inline Lattice lattice_for(double dof, double spacing, double cutoff) noexcept nogil:
    """Nodes `spacing` deviations of u apart. Past 1e15, float64 cannot tell dof from infinity."""
    cdef Lattice lattice
    lattice.dof, lattice.cutoff = min(dof, 1e15), cutoff
    lattice.step = spacing * sqrt(2.0 / (lattice.dof + 1.0))
    lattice.growth[0], lattice.growth[1] = expm1(-lattice.step), expm1(lattice.step)
    # log(k^k exp(-k) / Gamma(k)) by Stirling's series, since its terms cancel for large k.
    cdef double k = 0.5 * lattice.dof
    cdef double total = log(lattice.step / (2.0 * M_PI))
    while k < 30.0:
        total += (k + 1.0) * (log(k) - log1p(k)) + 1.0
        k += 1.0
    lattice.log_weight = total + 0.5 * log(k) - (1.0 - 1.0 / (30.0 * k * k)) / (12.0 * k)
    return lattice


cdef inline double softplus(double v) noexcept nogil:
    """log(1 + exp(v))."""
    return v if v > 36.0 else log1p(exp(v))


cdef inline void rescale(Sums *sums, double exponent) noexcept nogil:
    """Measure the sums from exp(exponent)."""
    cdef double factor = exp(sums.exponent - exponent)
    sums[0] = Sums(exponent, factor * sums.mass, factor * sums.ignored, factor * sums.precision,
                   factor * sums.both)


cdef inline double walk_nodes(const Lattice *lattice, double yy, double a, double log_variance,
                              double j, bint up, double end, Sums *sums) noexcept nogil:
    """Add nodes from j on, short of `end`, and return the first that was left out.

    After a vague prior the variance comes from nodes of tiny weight, so they count for R / S too.
    """
    cdef int _
    cdef double direction = 1.0 if up else -1.0
    cdef double excess = expm1(j * lattice.step)  # exp(u) - 1
    cdef double R = 0.0
    cdef double exponent, precision, weight
    cdef Sums s = sums[0]
    for _ in range(100000):
        if j == end:
            break
        if R < 1e-290:
            R = max(exp(log_variance - j * lattice.step), 1e-300)
        precision = 1.0 / max(a + R, 1e-180)
        exponent = 0.5 * (lattice.dof * (j * lattice.step - excess) - yy * precision)
        if s.mass == 0.0:
            s.exponent = exponent
        elif exponent > s.exponent + 30.0:
            rescale(&s, exponent)
        weight = exp(exponent - s.exponent) * sqrt(precision)
        s.mass += weight
        s.precision += weight * precision
        s.ignored += weight * (R * precision)
        s.both += weight * (R * precision) * precision
        j += direction
        if not (weight > lattice.cutoff * s.mass
                or weight * (R * precision) > lattice.cutoff * s.ignored):
            break
        R += R * lattice.growth[not up]
        excess += (1.0 + excess) * lattice.growth[up]
        if up and excess < -0.999:  # too few digits of exp(u) are left to grow from
            excess = expm1(j * lattice.step)
    sums[0] = s
    return j


cdef inline double climb_to_peak(const Lattice *lattice, double yy, double a, double log_variance,
                                 double u) noexcept nogil:
    """Move u towards the nearest peak by expectation-maximisation, which never steps over one."""
    cdef int _
    cdef double R, S, before
    for _ in range(1000):
        R = max(exp(log_variance - u), 1e-300)
        S = max(a + R, 1e-180)
        before = u
        u = log1p(1.0 / lattice.dof) - softplus(log((R / S * yy + a) / S / lattice.dof) - u)
        if not fabs(u - before) > 0.1 * lattice.step:
            break
    return u


cdef inline Mixed mix_updates(const Lattice *lattice, double y, double a,
                              double log_scale) noexcept nogil:
    """The update of a prior variance a by the innovation y, with noise of scale exp(log_scale)."""
    # Count in units of the largest length, so that no square overflows.
    cdef double unit = max(fabs(y), sqrt(a), 1e-300)
    cdef double log_unit = log(unit)
    cdef double per_unit = 1.0 / unit
    if log_scale > log_unit:
        log_unit, per_unit = log_scale, exp(-log_scale)
    cdef double yy = (y * per_unit) * (y * per_unit)
    cdef double prior = a * per_unit * per_unit
    cdef double log_variance = 2.0 * (log_scale - log_unit)

    # The peaks lie between these two. If that is a long way, find them before walking.
    cdef double highest = 0.0
    cdef double lowest = -softplus(log((yy + prior) / lattice.dof) - log_variance)
    if lowest < -16.0 * lattice.step:
        highest = climb_to_peak(lattice, yy, prior, log_variance, highest)
        if lattice.dof > 30.0:  # with fewer, the nodes around `lowest` hold much of the variance
            lowest = climb_to_peak(lattice, yy, prior, log_variance, lowest)
    highest, lowest = round(highest / lattice.step), round(lowest / lattice.step)

    cdef Sums near = Sums(0.0, 0.0, 0.0, 0.0, 0.0)
    cdef Sums far = near
    cdef double edge = walk_nodes(lattice, yy, prior, log_variance, highest, False, highest + 1.0,
                                  &near)
    walk_nodes(lattice, yy, prior, log_variance, highest + 1.0, True, highest, &near)
    if lowest <= edge:
        walk_nodes(lattice, yy, prior, log_variance, lowest, False, lowest + 1.0, &far)
        # Well above `lowest` there is only the foot of the near peak, which has been left out.
        edge = min(edge, lowest + round(40.0 / lattice.step))
        walk_nodes(lattice, yy, prior, log_variance, lowest + 1.0, True, edge + 1.0, &far)
        rescale(&near, max(near.exponent, far.exponent))
        rescale(&far, near.exponent)

    cdef double mass = near.mass + far.mass
    cdef double ignored = (near.ignored + far.ignored) / mass
    cdef double precision = (near.precision + far.precision) / mass
    cdef double scatter = max(ignored * precision - (near.both + far.both) / mass, 0.0)
    return Mixed(lattice.log_weight + near.exponent + log(mass) - log_unit, ignored,
                 precision * per_unit * per_unit, a * (ignored + yy * scatter))
