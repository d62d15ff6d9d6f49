# A filter's state as plain data for a pickle, and back.

cdef dict save_belief(Filter *filter, const Belief *belief):
    """A belief as arrays that do not depend on the instruction set."""
    cdef int n = filter.n
    saved = {"x": unpadded(belief.x, 1, n, 0, 1)}
    if belief == filter.now or not belief.factored:
        saved["P"] = unpadded(belief.P, n, n, filter.stride, 1)
    if belief == filter.now or belief.factored:
        saved["low"] = unpadded(lowest_of(belief), 1, n, 0, 1)
    if belief.factored:
        saved["U"] = unpadded(belief.U, n, n, filter.stride, 1)
        saved["D"] = unpadded(belief.D, 1, n, 0, 1)
        saved["peak"] = unpadded(belief.peak, 1, n, 0, 1)
    if belief.factored and belief.unknown:
        saved["A"] = unpadded(belief.A, belief.unknown, n, filter.stride, 1)
        saved["E"] = unpadded(belief.E, 1, belief.unknown, 0, 1)
        saved["log_scale"] = belief.log_scale
    if belief.factored and belief.augmented:
        saved["augmented"] = save_augmented(filter, belief)
    return saved


cdef int load_belief(Filter *filter, object saved, Belief *belief) except -1:
    """The inverse of `save_belief`. It checks everything that a kernel relies on."""
    cdef int i, j
    cdef int n = filter.n
    memset(belief.x, 0, belief_rows(n) * filter.stride * sizeof(double))
    belief.factored, belief.unknown, belief.log_scale = "U" in saved, 0, 0.0
    drop_augmented(belief)
    load_rows(saved, "x", 1, n, filter.stride, belief.x)
    if belief == filter.now or not belief.factored:
        load_rows(saved, "P", n, n, filter.stride, belief.P)
    if belief == filter.now or belief.factored:
        load_rows(saved, "low", 1, n, filter.stride, lowest_of(belief))
    if belief.factored:
        load_rows(saved, "U", n, n, filter.stride, belief.U)
        load_rows(saved, "D", 1, n, filter.stride, belief.D)
        load_rows(saved, "peak", 1, n, filter.stride, belief.peak)
    if belief.factored and "A" in saved:
        belief.unknown = max(1, min(len(saved["A"]), n))
        load_rows(saved, "A", belief.unknown, n, filter.stride, belief.A)
        load_rows(saved, "E", 1, belief.unknown, filter.stride, belief.E)
        as_number(saved.get("log_scale", 0.0), "log_scale", &belief.log_scale)
    if belief.factored and "augmented" in saved:
        load_augmented(filter, _storage.fields(saved["augmented"]), belief)
    for i in range(n):
        if min(belief.P[i * filter.stride + i], belief.D[i], belief.E[i]) < 0.0:
            raise ValueError("the pickled state is damaged: it holds a negative variance")
        for j in range(i, n if belief.factored else 0):
            if belief.U[i * filter.stride + j] != (i == j):
                raise ValueError("the pickled state is damaged: U is not unit triangular")
    return 0


cdef dict save_augmented(Filter *filter, const Belief *belief):
    cdef int n = filter.n
    cdef int count = belief.augmented.count
    cdef Parts parts = parts_of(n, filter.stride, belief.augmented)
    return {
        "given": save_belief(filter, &parts.given),
        "rows": unpadded(parts.shown, OWN_ROWS + count, n, filter.stride, 1),
        "triangle": unpadded(parts.triangle, count, equation_length(count),
                             equation_length(count), 1),
        "unknown": belief.augmented.unknown,
        "varied": belief.augmented.varied,
        "wide": belief.augmented.wide,
        "calm": belief.augmented.calm,
        "rank": belief.augmented.rank,
        "residual": belief.augmented.residual,
        "log_information": belief.augmented.log_information,
    }


cdef int load_augmented(Filter *filter, saved, Belief *belief) except -1:
    cdef int n = filter.n
    cdef int unknown = whole_number(saved, "unknown")
    cdef int count = len(saved["triangle"])
    if not (0 <= unknown <= n and max(unknown, 1) <= count <= unknown + n):
        raise ValueError("the pickled state is damaged: its unknowns do not fit its states")
    belief.augmented = new_augmented(n, filter.stride, unknown, count)
    if not belief.augmented:
        raise MemoryError()
    cdef Parts parts = parts_of(n, filter.stride, belief.augmented)
    given = _storage.fields(saved["given"])
    load_belief(filter, {key: given[key] for key in ("x", "low", "U", "D", "peak")}, &parts.given)
    load_rows(saved, "rows", OWN_ROWS + count, n, filter.stride, parts.shown)
    load_rows(saved, "triangle", count, equation_length(count), equation_length(count),
              parts.triangle)
    belief.augmented.varied = bool(saved["varied"])
    belief.augmented.wide = whole_number(saved, "wide")
    belief.augmented.calm = whole_number(saved, "calm")
    belief.augmented.rank = whole_number(saved, "rank")
    as_number(saved["residual"], "residual", &belief.augmented.residual)
    return as_number(saved["log_information"], "log_information", &belief.augmented.log_information)


cdef int whole_number(saved, str key) except -1:
    if type(saved[key]) is not int or not 0 <= saved[key] < 2**30:
        raise ValueError(f"the pickled state is damaged: {key} is {saved[key]!r}")
    return saved[key]


cdef int load_rows(object saved, str key, int height, int width, int stride, double *out) except -1:
    cdef int i
    cdef Entry entry
    array = floats(saved.get(key), key)
    as_matrix(array, f"the pickled state is damaged: {key}", height, width, -1, &entry)
    if array is None or not all_finite(entry.data, entry.size):
        raise ValueError(f"the pickled state is damaged: {key} is missing or not finite")
    for i in range(height):
        memcpy(out + i * stride, entry.data + i * width, width * sizeof(double))
    return 0


cdef dict save_estimate(Source source, Filter *filter):
    """The present belief, with the whole estimate for its x."""
    saved = save_belief(filter, filter.now)
    saved["x"] = unpadded(estimate_of(source, filter), 1, filter.n, 0, 1)
    return saved


cdef dict save_robust(Filter *filter):
    """What a filter's gate or heavy tails add to its state."""
    cdef int j
    cdef GateState *gate = filter.gate
    cdef double log_likelihood = filter.update.log_likelihood
    saved = {
        "rejected": filter.update.rejected,
        "rejections": gate.rejections if gate else 0,
        "log_likelihood": None if isnan(log_likelihood) else log_likelihood,
    }
    if not gate:
        return saved | {"refit": save_refit(filter.student)}
    reads = [gate.reads[j] for j in range(filter.n)]
    return saved | {"updates": gate.runs.updates, "runs": save_runs(&gate.runs),
                    "stamp": gate.stamp, "reads": reads}


cdef object load_robust(Filter *filter, saved):
    """The inverse of `save_robust`. Returns the `StoredRuns` that came from format 1, if any."""
    cdef int j
    cdef GateState *gate = filter.gate
    filter.update.rejected = saved["rejected"]
    if saved["log_likelihood"] is not None:
        filter.update.log_likelihood = saved["log_likelihood"]
    if not gate:
        load_refit(filter, _storage.fields(saved["refit"]))
        return None
    gate.rejections = saved["rejections"]
    if "records" not in saved:
        gate.runs.updates, gate.stamp = saved["updates"], saved["stamp"]
        load_runs(&gate.runs, saved["runs"])
        for j in range(filter.n):
            gate.reads[j] = saved["reads"][j]
    if "records" in saved or saved["migrated"] is not None:
        from kalmite._engine.stored_runs import StoredRuns
        return StoredRuns.load(saved)


cdef object resume_runs(Filter *filter, Sensor sensor, stored):
    """Give the gate what `StoredRuns` hold about a sensor. Returns what is left of them."""
    cdef int i
    cdef GateState *gate = filter.gate
    cdef Measurement *measurement = &sensor.measurement
    cdef int m = measurement.components.m
    cdef double *run = gate.counted
    z = [measurement.z[i] for i in range(m)]
    if found := stored.claim(sensor.matrices()[0], z, measurement.sensor):
        total, length, agreeing, innovations = found
        identify(&gate.runs, measurement, total, True, gate.holders)
        describe_rejection(filter, measurement)
        for i in range(min(m, len(innovations)) if length else 0):
            memset(run, 0, gate.runs.size * sizeof(double))
            run[<int>RUN_LENGTH], run[<int>RUN_AGREEING] = length, agreeing
            run[<int>RUN_DISTANCE] = INFINITY  # format 1 takes no measurement for wild
            explain(filter.n, gate.H + i * filter.n, gate.variances, innovations[i],
                    run + RUN_SHIFT)
            write_run(&gate.runs, gate.holders[i], run)
    return None if stored.is_spent() else stored


cdef list save_runs(Runs *runs):
    cdef int i, j
    cdef RunHolder *c
    saved = []
    for i in range(PLACES + runs.m):
        c = runs.holders + i
        if c.key or c.expiry or c.total:
            run = [c.run[j] for j in range(runs.size if is_running(c) else 0)]
            saved.append((i, c.key, c.heir, c.expiry, c.total, c.start, run))
    return saved


cdef int load_runs(Runs *runs, saved) except -1:
    """The inverse of `save_runs`, into a new table."""
    cdef int i
    cdef RunHolder *c
    cdef Entry entry
    for i, key, heir, expiry, total, start, run in saved:
        if not 0 <= i < PLACES + runs.m or len(run) not in (0, runs.size):
            raise ValueError("the pickled state is damaged: the gate's runs do not fit")
        c = runs.holders + i
        if run:
            values = floats(run, "the pickled state is damaged: a run")
            as_vector(values, "the pickled state is damaged: a run", runs.size, -1, &entry)
            write_run(runs, c, entry.data)
        c.key, c.heir, c.expiry, c.total, c.start = key, heir, expiry, total, start
    return 0


cdef dict save_refit(StudentState *student):
    """Each transition is stored as the rows of F, then of Q, and then its offset."""
    cdef int i, k
    cdef int n = student.work.n
    cdef int stride = student.work.stride
    cdef int width = 1 + (student.index >= 0)
    cdef History *history = &student.history
    cdef const Residual *kept = student.residuals
    cdef const Row *row
    if student.over or not student.count:
        return {"over": student.over, "count": 0}
    transitions, components, H = np.empty((history.count - 2, 2 * n + 1, n)), [], []
    for k in range(1, history.count):
        row = history.rows + k
        if k > 1:
            transitions[k - 2, :n] = matrix_of(student.work.table, n, row.transition.F)
            transitions[k - 2, n:] = unpadded(row.transition.Q, n + 1, n, stride, 1)
        for i in range(row.components.m // width):
            components.append((kept.z, kept.r, k - 1))
            H.append(unpadded(row.components.H + i * width * stride, 1, n, 0, 1))
            kept += 1
    copy_belief(student.work, &history.rows[0].belief, student.work.now)  # to be saved whole
    return {
        "over": False, "count": student.count, "open": history.open, "outliers": student.ignored,
        "origin": save_belief(student.work, student.work.now), "motions": transitions,
        "readings": np.array(components), "H": np.concatenate(H),
    }


cdef int load_refit(Filter *filter, saved) except -1:
    cdef int j = 0
    cdef int n = filter.n
    cdef StudentState *student = filter.student
    cdef Dynamics dynamics
    student.over |= bool(saved["over"])
    if student.over or not saved["count"]:
        return 0
    cdef int count = saved["count"]
    transitions, kept, H = [as_floats(saved[key], key) for key in ("motions", "readings", "H")]
    if not (
        0 < count < REFIT_COMPONENTS and transitions.shape[1:] == (2 * n + 1, n)
        and kept.shape == (count, 3) and H.shape == (count, n)
        and np.isin(np.diff(kept[:, 2], prepend=0), (0, 1)).all() and kept[0, 2] == 0
        and kept[count - 1, 2] + bool(saved["open"]) == len(transitions)
    ):
        raise ValueError("the pickled state is damaged: the kept measurements do not fit together")
    load_belief(student.work, _storage.fields(saved["origin"]), student.work.now)
    copy_belief(student.work, student.work.now, &student.history.rows[0].belief)
    dynamics = blank_dynamics(n, None)
    for moves in range(len(transitions) + 1):
        if moves:
            dynamics.load_F(data_of(transitions[moves - 1]))
            load_rows({"Q": transitions[moves - 1, n : 2 * n]}, "Q", n, n, filter.stride,
                      dynamics.own_Q)
            memcpy(dynamics.own_offset, data_of(transitions[moves - 1, 2 * n]), n * sizeof(double))
            dynamics.transition.Q, dynamics.transition.offset = dynamics.own_Q, dynamics.own_offset
            remember_transition(&student.history, student.work, &dynamics.transition)
        while j < count and kept[j, 2] == moves:
            note_component(student, data_of(H) + j * n, kept[j, 1], kept[j, 0])
            j += 1
    student.ignored = saved["outliers"]
    return 0
