# The Gaussian pseudo-measurements that stand in for Student-t measurements in a smoother.

def reweigh(double dof, z, scales, mean, Hx_variance, pseudo, R, steps):
    """Revise the Gaussian components `pseudo`, of variance R, that replace z in a smoother.

    `mean` and `Hx_variance` are the smoothed mean and variance of each h . x, and `scales` the
    squared scales. All are clean arrays of one size. Returns the largest move that is asked of a
    mean, in its deviations.

    Each new one takes what the other components say about h . x to the exact posterior mean.
    Matching the variance too could need a negative R. So R is the equivalent variance, which is
    right for a component that dominates, raised towards Fisher's for one component among many.

    Neighbours that are revised together can overshoot for ever. So each one goes only part
    of the way, which halves whenever it turns back. `steps` keeps that share, signed by the
    direction, and starts as zeros.
    """
    cdef Py_ssize_t i
    cdef Py_ssize_t size = z.size
    cdef Lattice lattice = lattice_for(dof, 0.9, 1e-4)
    cdef const double *measured = data_of(z)
    cdef const double *r = data_of(scales)
    cdef const double *centre = data_of(mean)
    cdef const double *variance = data_of(Hx_variance)
    cdef double *value = data_of(pseudo)
    cdef double *weight = data_of(R)
    cdef double *step = data_of(steps)
    cdef double others, a, prior, y, target, revised, moved, pull, share, kept, taken
    cdef double change = 0.0
    cdef Mixed mixed
    with nogil:
        for i in range(size):
            if isnan(measured[i]) or r[i] == 0.0 or not 0.0 < variance[i] < INFINITY:
                continue
            others = max(1.0 - variance[i] / weight[i], 1.0 / LIMIT)  # their share of the precision
            a, prior = variance[i] / others, value[i] - (value[i] - centre[i]) / others
            y = measured[i] - prior
            mixed = mix_updates(&lattice, y, a, 0.5 * log(r[i]))
            target = prior + a * mixed.precision * y
            change = max(change, fabs(target - centre[i]) / sqrt(variance[i]))
            revised = mixed.ignored / mixed.precision * (1.0 + 2.0 * mixed.ignored / (dof + 1.0))
            if not 0.0 < revised < 1e300:
                continue
            moved = prior + (a + revised) * mixed.precision * y
            pull = (moved - centre[i]) / revised - (value[i] - centre[i]) / weight[i]
            share = fabs(step[i]) or 1.0
            share = 0.5 * share if pull * step[i] < 0.0 else min(1.0, 1.2 * share)
            step[i] = copysign(share, pull)
            # The two precisions mix, and so do the components that they weigh.
            kept, taken = (1.0 - share) / weight[i], share / revised
            weight[i] = 1.0 / (kept + taken)
            value[i] = kept * weight[i] * value[i] + taken * weight[i] * moved
    return change
