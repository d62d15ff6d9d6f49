# What an update tells about itself. A step keeps only its inputs; these work the rest out.

cdef inline void innovation(Filter *filter, const Belief *prior, const Measurement *measurement,
                            double *y) noexcept nogil:
    """y = z - H x."""
    cdef int i
    cdef const double *H = measurement.given.H
    for i in range(measurement.components.m):
        y[i] = measurement.z[i] - dot(filter.n, H + i * filter.stride, prior.x, 1, 0.0)


cdef inline void projection_of(int n, int stride, const Belief *belief, const double *h,
                               double *out) noexcept nogil:
    """For `covariance_of`: P h, or U h and A h if the belief is factored. out holds 2 n numbers."""
    cdef int i, k
    if belief.factored:
        if belief.unknown:
            find_largest(n, stride, belief.unknown, belief.A, out)
        for k in range(belief.unknown):
            out[n + k] = dot(n, h, belief.A + k * stride, 1, 0.0)
            if fabs(out[n + k]) <= SEEN * error_size(n, h, belief.A + k * stride, out):
                out[n + k] = 0.0
        for k in range(n):
            out[k] = project(k + 1, h, belief.U + k * stride, ROUNDING)
    else:
        for k in range(n):
            out[k] = 0.0
        for i in range(n):
            if h[i] != 0.0:
                axpy(n, h[i], belief.P + i * stride, out)


cdef inline double covariance_of(int n, const Belief *belief, const double *h, const double *f,
                                 const double *g) noexcept nogil:
    """h' P h2, where f is the `projection_of` h and g that of h2. It may be infinite."""
    cdef int k
    cdef double total = 0.0
    cdef double size = 0.0
    if not belief.factored:
        return dot(n, h, g, 1, 0.0)
    for k in range(belief.unknown):
        total += belief.E[k] * f[n + k] * g[n + k]
        size += fabs(belief.E[k] * f[n + k] * g[n + k])
    if fabs(total) > EXACT * size:
        return copysign(INFINITY, total)
    total = 0.0
    for k in range(n):
        total += belief.D[k] * f[k] * g[k]
    return total


cdef double variance_of(Filter *filter, const Belief *belief, const double *h,
                        double *work) noexcept nogil:
    """h' P h, which may be infinite. work holds 2 n numbers."""
    projection_of(filter.n, filter.stride, belief, h, work)
    return covariance_of(filter.n, belief, h, work, work)


cdef inline void innovation_covariance(Filter *filter, const Belief *prior,
                                       const Measurement *measurement, double *work,
                                       double *S) noexcept nogil:
    """S = H P H' + R, with NaN for missing components. work holds 2 m n numbers."""
    cdef int i, j
    cdef int n = filter.n
    cdef int m = measurement.components.m
    cdef const double *h
    cdef double total
    for i in range(m):
        h = measurement.given.H + i * filter.stride
        projection_of(n, filter.stride, prior, h, work + 2 * n * i)
        for j in range(i + 1):
            total = covariance_of(n, prior, h, work + 2 * n * i, work + 2 * n * j)
            if isnan(measurement.z[i]) or isnan(measurement.z[j]):
                total = NAN
            elif i == j:
                total += measurement.given.variances[i]
            elif measurement.given.R:
                total += measurement.given.R[i * m + j]
            S[i * m + j] = S[j * m + i] = total


cdef void own_gains(Filter *filter, const Belief *prior, const Transition *transition,
                    const Components *components, double *gains) noexcept nogil:
    """The gain of each component in turn, as rows. It overwrites the filter's spare beliefs."""
    cdef Step trial = filter.trial
    trial.old, trial.transition, trial.components = prior, transition, components
    trial.gains = gains
    if prior.factored or not filter.plain_step(&trial):
        filter.table.factored_step(&trial)


cdef inline void joint_gain(Filter *filter, Belief *prior, const Measurement *measurement,
                            double *work, double *K) noexcept nogil:
    """K, n by m. It overwrites the filter's spare beliefs. work holds m of the filter's rows."""
    cdef int i, j
    cdef int n = filter.n
    cdef int m = measurement.components.m
    cdef int stride = filter.stride
    cdef double *gain
    # A prior's lowest variances are not kept up, and must not choose the form, or a copy's K would
    # differ. Nor is the error gain of a measurement with heavy tails, so zeros raise its alarm.
    for i in range(0 if prior.factored else n):
        lowest_of(prior)[i] = 0.0 if filter.student else prior.P[i * stride + i]
    own_gains(filter, prior, NULL, &measurement.components, work)
    for i in range(m):  # each gain is worn down by the components after it
        gain = work + i * stride
        for j in range(i + 1, m):
            axpy(n, -dot(n, measurement.components.H + j * stride, gain, 1, 0.0), work + j * stride,
                 gain)
    for i in range(m - 1, -1, -1):  # then turned from a whitened component's to the given one's
        gain = work + i * stride
        for j in range(i + 1, m if measurement.given.R and not isnan(measurement.z[i]) else 0):
            axpy(n, -measurement.given.L[j * m + i], work + j * stride, gain)
        for j in range(n):
            K[j * m + i] = gain[j]


cdef void record_update(const Outputs *out, Filter *filter, const Measurement *measurement,
                        Py_ssize_t row) noexcept nogil:
    """Write to a row of the outputs what the filter's last update tells about itself."""
    cdef int n = filter.n
    cdef int m = measurement.components.m
    cdef Belief *prior = filter.prior
    if out.nis:
        out.nis[row] = filter.update.nis
    if out.rejected:
        out.rejected[row] = filter.update.rejected
    if out.waited and filter.gate.waited:
        out.waited[row] = filter.gate.waited
    if out.jump and filter.gate.jump:
        copy(n, filter.gate.jump, out.jump + row * n)
    if out.R:
        copy(m, measurement.given.variances, out.R + row * m)
    if out.x_prior:
        copy(n, prior.x, out.x_prior + row * n)
    if out.y:
        innovation(filter, prior, measurement, out.y + row * m)
    if out.S:
        innovation_covariance(filter, prior, measurement, out.work, out.S + row * m * m)
    if out.K and filter.update.rejected:
        clear(n * m, out.K + row * n * m)
    elif out.K:
        joint_gain(filter, prior, measurement, out.work, out.K + row * n * m)
    if out.P_prior:
        if prior.factored:
            refresh(filter, prior, filter.trial.new)
            prior = filter.trial.new
        read_P(filter, prior, out.P_prior + row * n * n)
