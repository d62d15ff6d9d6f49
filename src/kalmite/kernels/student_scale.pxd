# cython: cdivision=True
# The Student-t update when the scale is uncertain too: student_t.pxd, integrated over log-scale.
#
# With a standard normal t, the log-scale is `log_scale + spread t`. Given t, the noiseless
# component h . x lies `slope t` from its mean, with variance a. All are single numbers.

from libc.math cimport M_PI, exp, fabs, hypot, log, sqrt

from kalmite.kernels.student_t cimport Lattice, Mixed, mix_updates, softplus


cdef struct ScalarPrior:
    const Lattice *lattice
    double y, a, log_scale, spread, slope


cdef struct ScalarPosterior:  # the posterior of t and of h . x
    double log_density
    double t, t_variance
    double shift, variance, covariance  # of h . x: how far its mean moves, and so on
    double equivalent  # the variance of a Gaussian component with the same mean gain


cdef struct Node:
    double t
    double position  # the mean of h . x given t, from z or from the prior mean
    double height  # the logarithm of the integrand
    Mixed mixed


cdef struct Integral:  # of exp(height - top) times each quantity
    const ScalarPrior *prior
    bint from_z  # whichever of the two origins is near loses no digits
    double t0, position0  # the moments are about these
    double top
    double mass, t, position, tt, cross, squares, variance, ignored, precision
    int splits  # that are still allowed


cdef inline Node node_at(const Integral *total, double t) noexcept nogil:
    """`mix_updates` given t, whose innovation is y - slope t."""
    cdef const ScalarPrior *q = total.prior
    cdef double y = q.y - q.slope * t
    cdef Mixed mixed = mix_updates(q.lattice, y, q.a, q.log_scale + q.spread * t)
    cdef double position = (-y * mixed.ignored if total.from_z
                            else q.slope * t + q.a * mixed.precision * y)
    return Node(t, position, mixed.log_density - 0.5 * t * t, mixed)


cdef inline void raise_top(Integral *total, double top) noexcept nogil:
    """Measure the sums from exp(top), if that is higher."""
    if not top > total.top:
        return
    cdef double factor = exp(total.top - top)
    total.top = top
    total.mass *= factor
    total.t *= factor
    total.position *= factor
    total.tt *= factor
    total.cross *= factor
    total.squares *= factor
    total.variance *= factor
    total.ignored *= factor
    total.precision *= factor


cdef inline void add_node(Integral *total, const Node *node, double weight) noexcept nogil:
    """Each sum += weight times the node's value of it."""
    cdef double t = node.t - total.t0
    cdef double position = node.position - total.position0
    if weight == 0.0:
        return
    total.mass += weight
    total.t += weight * t
    total.position += weight * position
    total.tt += weight * t * t
    total.cross += weight * t * position
    total.squares += weight * position * position
    total.variance += weight * node.mixed.variance
    total.ignored += weight * node.mixed.ignored
    total.precision += weight * node.mixed.precision


cdef inline void hermite(Integral *total, int count) noexcept nogil:
    """Gauss-Hermite on 3, 5 or 11 nodes, which is enough while z says little about t."""
    cdef int i, k
    cdef double[11] places = [  # of each rule, from the centre outwards
        0.0, 1.73205080757,
        0.0, 1.35562617997, 2.85697001387,
        0.0, 0.928868997381, 1.87603502015, 2.86512316064, 3.93616660713, 5.18800122437,
    ]
    cdef double[11] weights = [
        1.67108551642, 0.417771379105,
        1.33686841314, 0.556661785214, 0.0282181455332,
        0.925969463644, 0.607206384919, 0.16578525095, 0.016845256985,
        0.000490476792969, 2.03584583265e-06,
    ]
    cdef Node node
    for i in range(count):
        k = (0 if count == 3 else 2 if count == 5 else 5) + (i + 1) // 2
        node = node_at(total, -places[k] if i % 2 else places[k])
        raise_top(total, node.mixed.log_density)
        add_node(total, &node, weights[k] * exp(node.mixed.log_density - total.top))


cdef inline void lobatto(Integral *total, Node left, Node right) noexcept nogil:
    """Lobatto's rule on five nodes, halved until Simpson's rule on three of them agrees."""
    cdef int i
    cdef int highest = 0
    cdef double half = 0.5 * (right.t - left.t)
    cdef double[5] weights = [1.0 / 10.0, 49.0 / 90.0, 32.0 / 45.0, 49.0 / 90.0, 1.0 / 10.0]
    cdef double[5] simpson = [1.0 / 3.0, 0.0, 4.0 / 3.0, 0.0, 1.0 / 3.0]
    cdef double[5] values
    cdef Node[5] nodes
    cdef double square
    cdef double mass = 0.0, mass_error = 0.0, squares = 0.0, squares_error = 0.0
    nodes[0], nodes[4] = left, right
    for i in range(1, 4):
        nodes[i] = node_at(total, left.t + half * (1.0 + (i - 2) * sqrt(3.0 / 7.0)))
    for i in range(5):
        if nodes[i].height > nodes[highest].height:
            highest = i
    raise_top(total, nodes[highest].height)
    for i in range(5):
        values[i] = half * exp(nodes[i].height - total.top)
        if values[i] > 0.0:
            square = (nodes[i].position - total.position0) ** 2 + nodes[i].mixed.variance
            mass += weights[i] * values[i]
            mass_error += (weights[i] - simpson[i]) * values[i]
            squares += weights[i] * values[i] * square
            squares_error += (weights[i] - simpson[i]) * values[i] * square
    # However low it looks, a bump between the nodes may be the flank of the highest peak.
    cdef bint bump = 0 < highest < 4 and nodes[highest].height > 4.0 + min(
        nodes[highest - 1].height, nodes[highest + 1].height)
    if total.splits > 0 and (
        bump or fabs(mass_error) > 2e-3 * (total.mass + mass)
        or fabs(squares_error) > 2e-3 * (total.squares + total.variance + squares)
    ):
        total.splits -= 1
        # The higher half goes first, so that the other is judged against most of the sum.
        if highest < 2:
            lobatto(total, left, nodes[2])
        lobatto(total, nodes[2], right)
        if highest >= 2:
            lobatto(total, left, nodes[2])
    else:
        for i in range(5):
            add_node(total, &nodes[i], weights[i] * values[i])


cdef inline double scale_peak(const ScalarPrior *q) noexcept nogil:
    """The likeliest t if the whole innovation is noise, by bisection on the derivative."""
    cdef int _
    cdef double dof = q.lattice.dof
    cdef double ratio = log(max(hypot(q.y, sqrt(q.a)), 1e-300)) - q.log_scale
    cdef double lowest = max(min(ratio / q.spread, 0.0), -q.spread)
    cdef double highest = min(max(ratio / q.spread, 0.0), dof * q.spread)
    cdef double t = lowest
    for _ in range(60):
        t = 0.5 * (lowest + highest)
        if (highest - lowest) * (1.0 + q.spread) < 0.2:
            break
        if (dof + 1.0) / (1.0 + dof * exp(2.0 * (q.spread * t - ratio))) > 1.0 + t / q.spread:
            lowest = t
        else:
            highest = t
    return t


cdef inline void adapt(Integral *total, double deviation) noexcept nogil:
    """Integrate between the places where the posterior of t may peak, and beyond them."""
    cdef int i, j
    cdef const ScalarPrior *q = total.prior
    cdef double dof = q.lattice.dof
    # A Gaussian update would move t so far, but the prior allows no more than `reach`.
    cdef double reach = sqrt((dof + 1.0) * softplus(2.0 * log(fabs(q.y) / deviation) - log(dof)))
    cdef double pulled = max(-reach, min(reach, q.slope / deviation * q.y / deviation))
    cdef double peak = scale_peak(q)
    cdef double[4] places = [
        min(pulled, peak, 0.0) - 6.0, min(pulled, peak), max(pulled, peak),
        max(pulled, peak, 0.0) + 6.0,
    ]
    cdef Node[4] nodes
    for i in range(4):
        nodes[i] = node_at(total, places[i])
    j = 1 if nodes[1].height > nodes[2].height else 2
    total.t0, total.position0, total.splits = nodes[j].t, nodes[j].position, 400
    lobatto(total, nodes[1], nodes[2])
    lobatto(total, nodes[2 * j - 2], nodes[2 * j - 1])
    lobatto(total, nodes[4 - 2 * j], nodes[5 - 2 * j])


cdef inline ScalarPosterior scalar_posterior(const ScalarPrior *q) noexcept nogil:
    """The moments of the posterior."""
    cdef Mixed mixed
    if q.spread == 0.0:
        mixed = mix_updates(q.lattice, q.y, q.a, q.log_scale)
        return ScalarPosterior(mixed.log_density, 0.0, 1.0, q.a * mixed.precision * q.y,
                               mixed.variance, 0.0, mixed.ignored / mixed.precision)

    cdef double dof = q.lattice.dof
    cdef double width = max(hypot(sqrt(q.a), exp(min(q.log_scale, 700.0))), 1e-300)
    cdef double far = min(fabs(q.y) / width, 1e100)
    cdef Integral total = Integral(q, q.y * q.y < 1e6 * (q.a + q.slope * q.slope), 0.0, 0.0, -1e308,
                                   0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0)
    # Bounds on how steeply the log-likelihood can rise with t, through the scale and the position.
    cdef double tilt = q.spread * max(1.0, min(dof, far * far))
    tilt += fabs(q.slope) / width * max(1.0, min(sqrt(dof), far))
    if tilt < 0.9:
        hermite(&total, 3 if tilt < 0.2 else 5 if tilt < 0.45 else 11)
    else:
        adapt(&total, hypot(width, q.slope))

    cdef double t = total.t / total.mass
    cdef double position = total.position / total.mass
    return ScalarPosterior(
        total.top + log(total.mass / sqrt(2.0 * M_PI)),
        total.t0 + t,
        max(total.tt / total.mass - t * t, 0.0),
        total.position0 + position + (q.y if total.from_z else 0.0),
        total.variance / total.mass + max(total.squares / total.mass - position * position, 0.0),
        total.cross / total.mass - t * position,
        total.ignored / total.precision,
    )
