# A gate's memory: which sensor a component belongs to, and its run of rejections.
#
# A component is known by its row of H and its place in z, so gaps in z do not hide it.
#
# If H is new on every call, no component is ever rejected twice. So a new one carries on the run
# of its kind: those before it with zeros in the same places and the same variance, or with any
# variance if that is new too.
#
# The table has a fixed size. A component in a run keeps its place there, and others make room.

cdef enum:
    GRACE = 65536  # updates by which a component that came back, or was rejected, outlasts others

cdef enum:  # how closely a key describes a component
    BY_VALUES  # of its h
    BY_NOISE  # the zeros of its h, and its variance
    BY_ZEROS


cdef inline uint64_t hashed(uint64_t key, uint64_t word) noexcept nogil:
    key = (key ^ word) * 0x9E3779B97F4A7C15ULL
    return key ^ (key >> 32)


cdef inline uint64_t bits_of(double value) noexcept nogil:
    cdef uint64_t word = 0
    if value != 0.0:
        memcpy(&word, &value, sizeof(word))
    return word


cdef inline uint64_t key_of(Runs *runs, Measurement *measurement, int i, int level) noexcept nogil:
    """A hash of component i, by its h unless the sensor has a number. It is never 0."""
    cdef int j
    cdef const double *h = measurement.given.H + i * runs.stride
    cdef uint64_t key = hashed(measurement.sensor, (<uint64_t>(1 + level) << 60)
                               + (<uint64_t>i << 48) + (<uint64_t>measurement.components.m << 36))
    for j in range(0 if measurement.sensor else runs.n):
        key = hashed(key, bits_of(h[j]) if level == BY_VALUES else h[j] != 0.0)
    if level == BY_NOISE:
        key = hashed(key, bits_of(measurement.given.variances[i]))
    return key | 1


cdef inline bint is_running(const RunHolder *holder) noexcept nogil:
    return holder and holder.run and holder.run[<int>RUN_LENGTH] > 0.0


cdef inline bint is_own(Runs *runs, Measurement *measurement) noexcept nogil:
    """Whether this is the model's own sensor."""
    cdef int i, j
    if measurement.components.m != runs.m or measurement.sensor > 1:
        return False
    for i in range(0 if measurement.sensor or measurement.given.H == runs.H else runs.m):
        for j in range(i * runs.stride, i * runs.stride + runs.n):
            if measurement.given.H[j] != runs.H[j] and not isnan(measurement.z[i]):
                return False
    return True


cdef int64_t identify(Runs *runs, Measurement *measurement, int64_t rejections,
                      bint outside, RunHolder **holders) noexcept nogil:
    """Find what holds the run of each component that was read, or NULL if there is no room.

    Adds `rejections` to the sensor's total, and returns that.
    """
    cdef int i
    cdef int64_t total = 0
    cdef RunHolder *own = runs.holders + PLACES
    if is_own(runs, measurement):
        for i in range(runs.m):
            holders[i] = NULL if isnan(measurement.z[i]) else own + i
        own.total += rejections
        return own.total
    for i in range(measurement.components.m):
        holders[i] = own = NULL
        if not isnan(measurement.z[i]):
            holders[i] = holder_of(runs, measurement, i, outside, &own)
        if own:
            own.total += rejections
            total = max(total, own.total)
    return total


cdef inline RunHolder *holder_of(Runs *runs, Measurement *measurement, int i, bint outside,
                                 RunHolder **own) noexcept nogil:
    """The closest description of component i that has been seen before holds its run.

    A component that was new when a kind's run came to it stays with that run. `own` becomes
    the component's own place.
    """
    cdef int level
    cdef uint64_t key
    cdef uint64_t narrower = 0
    cdef bint new = True
    cdef RunHolder *holder = NULL
    cdef RunHolder *place
    for level in range(1 if measurement.sensor else 1 + BY_ZEROS):
        key = key_of(runs, measurement, i, level)
        place = find_holder(runs, key)
        if new:
            new = place == NULL
            if new:
                place = admit(runs, key)
            if place:
                holder, place.heir = place, narrower
                if outside or not new:
                    prolong(runs, place)
        elif not place or place.heir != narrower:
            break
        elif is_running(place):
            holder = place
        if level == BY_VALUES:
            own[0] = place
        if not new and (is_running(holder) or not runs.running):
            break
        narrower = key
    return holder


cdef inline void prolong(Runs *runs, RunHolder *holder) noexcept nogil:
    holder.expiry = runs.updates + GRACE * (1 + is_running(holder))


cdef inline RunHolder *find_holder(Runs *runs, uint64_t key) noexcept nogil:
    cdef int i
    cdef RunHolder *ways = runs.holders + (key >> 32) % (PLACES // WAYS) * WAYS
    for i in range(WAYS):
        if ways[i].key == key:
            return ways + i
    return NULL


cdef RunHolder *admit(Runs *runs, uint64_t key) noexcept nogil:
    """A blank place for this key, or NULL while all that it may take are in live runs."""
    cdef int i
    cdef RunHolder *ways = runs.holders + (key >> 32) % (PLACES // WAYS) * WAYS
    cdef RunHolder *place = ways
    cdef int64_t expiry = place.expiry
    for i in range(1, WAYS):
        if ways[i].expiry < expiry:
            place, expiry = ways + i, ways[i].expiry
    if expiry > runs.updates + GRACE:
        return NULL
    if place.run:
        runs.running -= is_running(place)
        PyMem_RawFree(place.run)
    place[0] = RunHolder(key, 0, runs.updates, 0, 0, NULL)
    return place


cdef void read_run(Runs *runs, const RunHolder *holder, double *run) noexcept nogil:
    if is_running(holder):
        memcpy(run, holder.run, runs.size * sizeof(double))
    else:
        memset(run, 0, runs.size * sizeof(double))


cdef void write_run(Runs *runs, RunHolder *holder, const double *run) noexcept nogil:
    """Store a run. With no holder or no memory it is lost, and the gate only rejects."""
    if holder and not holder.run:
        holder.run = <double *>PyMem_RawCalloc(runs.size, sizeof(double))
    if holder and holder.run:
        runs.running -= is_running(holder)
        memcpy(holder.run, run, runs.size * sizeof(double))
        runs.running += is_running(holder)
        prolong(runs, holder)
