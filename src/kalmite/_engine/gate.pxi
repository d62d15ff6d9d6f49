# The step through a gate, by the rule in kernels/gate.pxd.

cdef Status gated_step(Filter *filter, const Transition *transition,
                       Measurement *measurement) noexcept nogil:
    """`step`, if y' S^-1 y is within the limit. If not, predict alone, and `consider` it."""
    cdef GateState *gate = filter.gate
    cdef Status status = attempt(filter, transition, &measurement.components)
    if status != OK:
        return status
    cdef double nis = filter.trial.nis
    cdef int scored = filter.trial.scored
    cdef bint outside = scored > 0 and not nis <= gate_limit(gate, scored)
    # A rejection counts as a gap. Even with no predict, that forms P from the factors.
    cdef bint gap = outside and (transition or filter.now.factored)
    if gap:
        status = attempt(filter, transition, NULL)
        if status != OK:
            return status
    if gap or not outside:
        commit(filter)
    gate.runs.updates += 1
    gate.jump, gate.waited = NULL, 0
    if outside:
        consider(filter, measurement, nis, scored)
    elif gate.runs.running or measurement.sensor or measurement.varied:
        gate.rejections = identify(&gate.runs, measurement, 0, False, gate.holders)
        note_taken(gate, measurement, nis, scored)
    else:
        gate.rejections = gate.runs.holders[<int>PLACES].total
    return OK


cdef inline double gate_limit(GateState *gate, int components) noexcept nogil:
    if gate.limits[components] == 0.0:
        gate.limits[components] = quantile(gate.probability, components)
    return gate.limits[components]


cdef inline void note_taken(GateState *gate, Measurement *measurement, double nis,
                            int scored) noexcept nogil:
    """Tell the runs that are going on of a measurement that the filter took."""
    cdef int i
    cdef const double *h
    cdef bint again, denies
    if not gate.runs.running:
        return
    cdef double limit = gate_limit(gate, max(scored, 1))
    cdef bint poor = is_poor(measurement.components.m, measurement.z, nis)
    gate.stamp = next_stamp(gate.stamp)
    for i in range(measurement.components.m):
        h = measurement.given.H + i * gate.runs.stride
        note_reads(gate.runs.n, 1, h, measurement.z + i, gate.stamp, gate.reads)
        if nis <= limit and is_running(gate.holders[i]):
            read_run(&gate.runs, gate.holders[i], gate.counted)
            again = gate.counted[<int>RUN_REJECTED] == 0.0
            denies = note_pass(gate.runs.n, h, measurement.given.variances[i], poor, limit,
                               gate.patience, gate.counted)
            # No jump precedes two passes in a row, or one that cancels all agreement.
            if denies and (again or gate.counted[<int>RUN_AGREEING] == 0.0):
                gate.holders[i].start = 0
            write_run(&gate.runs, gate.holders[i], gate.counted)


cdef void consider(Filter *filter, Measurement *measurement, double nis,
                   int scored) noexcept nogil:
    """Reject a measurement that did not pass, or give way. The filter is at the prediction."""
    cdef GateState *gate = filter.gate
    cdef int i
    cdef int m = measurement.components.m
    cdef int verdict = GATE_REJECT
    cdef double limit = gate_limit(gate, scored)
    cdef double logs = 0.0
    for i in range(m):
        logs += log(measurement.components.s[i])
    gate.rejections = identify(&gate.runs, measurement, 1, True, gate.holders)
    if isfinite(nis):
        describe_rejection(filter, measurement)
        verdict = count_rejection(gate, measurement, limit)
    if verdict == GATE_JUMP and take_jump(filter, measurement, limit):
        gate.jump = gate.widening
        memset(gate.counted, 0, gate.runs.size * sizeof(double))
        for i in range(m):
            write_run(&gate.runs, gate.holders[i], gate.counted)
    elif verdict == GATE_REJECT or attempt(filter, NULL, &measurement.components) != OK:
        copy_belief(filter, filter.now, filter.prior)
        filter.update = Update(nis, 0.0, scored, True, log_density(limit, logs, scored))
        gate.waited = 0
        return
    commit(filter)
    gate.rejections = identify(&gate.runs, measurement, -1, False, gate.holders)
    note_taken(gate, measurement, nis, scored)


cdef void describe_rejection(Filter *filter, Measurement *measurement) noexcept nogil:
    """Work out what `judge` takes. A component of infinite variance counts as missing."""
    cdef GateState *gate = filter.gate
    cdef int i, j
    cdef int n = filter.n
    cdef int m = measurement.components.m
    cdef int stride = filter.stride
    cdef const Belief *belief = filter.now
    cdef const double *h
    cdef double *unit = gate.work
    cdef double *projection = gate.work + stride
    cdef double covariance
    innovation(filter, belief, measurement, gate.y)
    for i in range(m):
        h = measurement.given.H + i * stride
        memcpy(gate.H + i * n, h, n * sizeof(double))
        projection_of(n, stride, belief, h, gate.projections + 2 * i * stride)
        gate.hPh[i] = max(0.0, covariance_of(n, belief, h, gate.projections + 2 * i * stride,
                                             gate.projections + 2 * i * stride))
        if not isfinite(gate.hPh[i]):
            gate.y[i] = NAN
    if not belief.factored:  # then the projection of h is P h
        for j in range(n):
            gate.variances[j] = belief.P[j * stride + j]
        for i in range(m):
            memcpy(gate.PH + i * n, gate.projections + 2 * i * stride, n * sizeof(double))
        return
    for j in range(n):
        unit[j] = 1.0
        projection_of(n, stride, belief, unit, projection)
        gate.variances[j] = covariance_of(n, belief, unit, projection, projection)
        for i in range(m):
            covariance = covariance_of(n, belief, unit, projection, gate.projections
                                       + 2 * i * stride)
            gate.PH[i * n + j] = covariance if isfinite(covariance) else 0.0
            # A state that is known only in a sum is as free to jump as the whole sum.
            if not (isfinite(gate.variances[j]) or isnan(gate.y[i])) and gate.H[i * n + j]:
                gate.variances[j] = gate.hPh[i] / gate.H[i * n + j] / gate.H[i * n + j]
        if not isfinite(gate.variances[j]):
            gate.variances[j] = 0.0
        unit[j] = 0.0


cdef int count_rejection(GateState *gate, Measurement *measurement, double limit) noexcept nogil:
    """`judge`, on the holders' runs. If the gate gives way, note how long it has waited."""
    cdef int i
    cdef int m = measurement.components.m
    cdef int size = gate.runs.size
    cdef int64_t now = gate.runs.updates
    cdef RunHolder *holder
    for i in range(m):
        holder = gate.holders[i]
        read_run(&gate.runs, holder, gate.counted + i * size)
        if holder and not (is_running(holder) and holder.start):
            holder.start = now
    cdef int verdict = judge(gate.runs.n, m, gate.H, gate.PH, gate.hPh, measurement.given.variances,
                             gate.y, gate.variances, gate.reads, False, limit, gate.patience,
                             gate.counted, gate.widening)
    cdef int64_t latest = 0  # the start that all the components share
    for i in range(m):
        holder = gate.holders[i]
        write_run(&gate.runs, holder, gate.counted + i * size)
        if holder and verdict != GATE_REJECT:
            if is_off(m, i, gate.y, gate.hPh, measurement.given.variances, limit):
                gate.waited = max(gate.waited, 1 + now - holder.start)
            latest, holder.start = max(latest, holder.start), 0
    if latest:
        gate.waited = max(gate.waited, 1 + now - latest)
    return verdict


cdef bint take_jump(Filter *filter, Measurement *measurement, double limit) noexcept nogil:
    """Attempt the update with the widening as process noise, and say whether it passes."""
    cdef GateState *gate = filter.gate
    cdef int j
    cdef int size = filter.n * filter.stride
    cdef double *F = <double *>PyMem_RawCalloc(2 * size, sizeof(double))
    if not F:
        return False
    for j in range(filter.n):
        F[j * filter.stride + j] = 1.0
        F[size + j * filter.stride + j] = gate.widening[j]
    cdef Transition transition
    memset(&transition, 0, sizeof(transition))
    transition.F, transition.Q, transition.rank = F, F + size, -1
    cdef bint passes = True
    for j in range(filter.n):
        passes &= isfinite(gate.widening[j])
    passes = (passes and attempt(filter, &transition, &measurement.components) == OK
              and filter.trial.nis <= limit)
    PyMem_RawFree(F)
    return passes


cdef double probability_of(gate) except -1.0:
    from kalmite._engine.robust import as_probability

    return as_probability(gate)


def limit(gate, int components):
    """The largest ``y' S^-1 y`` that a gate lets through, for so many components."""
    if not 1 <= components <= LARGEST:
        raise ValueError(f"components must be from 1 to {LARGEST}, got {components}")
    return quantile(probability_of(gate), components)


cdef int open_gate(GateState **out, gate, Sensor sensor) except -1:
    """Make the state of a user's gate on a model's sensor, for `free_gate`."""
    cdef double probability = probability_of(gate)
    cdef size_t holders = (PLACES + sensor.m) * sizeof(RunHolder)
    out[0] = <GateState *>allocate(doubles_in(sizeof(GateState) + holders + sensor.n * sizeof(int)))
    cdef GateState *new = out[0]
    new.runs = Runs(sensor.n, sensor.stride, sensor.m, sensor.measurement.given.H,
                    run_size(sensor.n), 0, 0, <RunHolder *>(new + 1))
    new.reads = <int *>(new.runs.holders + PLACES + sensor.m)
    new.probability, new.patience = probability, getattr(gate, "patience", None) or 0.0
    return reserve_gate(new, sensor.m)


cdef int reserve_gate(GateState *gate, int m) except -1:
    if m <= gate.capacity:
        return 0
    cdef int n = gate.runs.n
    cdef int stride = gate.runs.stride
    cdef double *cursor = allocate(1 + m * (4 + 2 * n + 2 * stride + gate.runs.size) + 5 * stride)
    release(gate.limits)
    gate.capacity, gate.limits = m, carve(&cursor, 1 + m)
    gate.holders = <RunHolder **>carve(&cursor, m)
    gate.H, gate.PH = carve(&cursor, m * n), carve(&cursor, m * n)
    gate.hPh, gate.y = carve(&cursor, m), carve(&cursor, m)
    gate.variances, gate.widening = carve(&cursor, stride), carve(&cursor, stride)
    gate.counted, gate.projections = carve(&cursor, m * gate.runs.size), carve(&cursor,
                                                                               2 * m * stride)
    gate.work = cursor
    return 0


cdef void free_gate(GateState *gate) noexcept:
    cdef int i
    for i in range(PLACES + gate.runs.m if gate else 0):
        if gate.runs.holders[i].run:
            PyMem_RawFree(gate.runs.holders[i].run)
    if gate:
        release(gate.limits)
        release(<double *>gate)


cdef void copy_runs(const GateState *source, GateState *target) noexcept nogil:
    """Give a gate the runs that another has on the model's own sensor, or none for NULL."""
    cdef int i
    cdef RunHolder *own = target.runs.holders + PLACES
    for i in range(target.runs.m):
        read_run(&target.runs, source.runs.holders + PLACES + i if source else NULL, target.counted)
        if own[i].run or target.counted[<int>RUN_LENGTH] > 0.0:
            write_run(&target.runs, own + i, target.counted)
    for i in range(target.runs.n):
        target.reads[i] = source.reads[i] if source else 0
    target.stamp = source.stamp if source else 0


# ---- Quantiles of the chi-squared distribution, for whole degrees of freedom. ----

cdef double log_gamma_of_half(int k) noexcept nogil:
    """log Gamma(k / 2). The C library's lgamma writes a global, so threads cannot share it."""
    cdef int j
    cdef double total = 0.5 * log(M_PI) if k % 2 else 0.0
    for j in range(k - 2, 0, -2):
        total += log(0.5 * j)
    return total


cdef double tail(int k, double h, bint upper, double front) noexcept nogil:
    """The probability above or below 2 h, given front = h^(k/2) exp(-h) / Gamma(k/2)."""
    cdef double shape = 0.5 * k
    cdef double term = front / (h if upper else shape)
    cdef double total = erfc(sqrt(h)) if upper and k % 2 else 0.0
    while upper and shape >= 1.0:
        total += term
        shape -= 1.0
        term *= shape / h
    while not upper and term > 1e-17 * total:
        total += term
        shape += 1.0
        term *= h / shape
    return total


cdef double quantile(double probability, int k) noexcept nogil:
    """The value that a sum of k squared standard normals stays below with this probability.

    Newton's method on the logarithm of the smaller tail, which is concave in log h.
    """
    cdef int _
    cdef bint upper = probability > 0.5
    cdef double target = log1p(-probability) if upper else log(probability)
    cdef double log_gamma = log_gamma_of_half(k)
    cdef double front, mass, step
    # Bounds from the side on which the steps cannot overshoot.
    cdef double h = (0.5 * k + sqrt(-k * target) - target if upper
                     else exp((target + log_gamma + log(0.5 * k)) / (0.5 * k)))
    for _ in range(50):
        front = exp(0.5 * k * log(h) - h - log_gamma)
        if front == 0.0:
            break
        mass = tail(k, h, upper, front)
        step = (log(mass) - target) * mass / front
        h *= exp(step if upper else -step)
        if fabs(step) < 1e-9:
            break
    return 2.0 * h
