# Squared Mahalanobis distances from each lane of a pack to many readings with the same gaps.

cdef struct Detections:
    Py_ssize_t count
    const double *z  # count by m
    const double *packed  # the same in packs, with zeros for gaps
    double *out  # rows by count


cdef inline void pack_detections(const Detections *detections, int m, int width,
                                 double *out) noexcept nogil:
    cdef Py_ssize_t k
    cdef int i
    cdef double z
    for k in range((detections.count + width - 1) & -width):
        for i in range(m):
            z = detections.z[k * m + i] if k < detections.count else 0.0
            out[(k & -width) * m + i * width + (k & (width - 1))] = 0.0 if isnan(z) else z


cdef inline bint measure_pack(FilterBatch filters, Factors **factors,
                              const Detections *detections) noexcept nogil:
    """Fill the rows of the batch's pack."""
    cdef int lane, row
    cdef double *out
    cdef Pack *pack = &filters.pack
    cdef bint valid = not pack.uneven or filters.fill_noises()
    if valid:
        filters.lanes.expect(pack, &filters.ellipsoid)
    for lane in range(filters.width):
        row = pack.rows[lane]
        if row < 0:
            continue
        out = detections.out + row * detections.count
        if not (valid and pack.error_gain[lane] < LIMIT):  # S is singular, infinite or short of digits
            if not filters.single_out(row):
                return False
            filters.fetch(pack.old + lane, factors[lane], filters.filter.now)
            if not expect_alone(filters, lane):
                one_by_one(filters, row, detections, out)
                continue
        filters.lanes.sweep(pack, &filters.ellipsoid, lane, detections.packed, detections.count,
                            out)
    return True


cdef inline Status rehearse(FilterBatch filters, double *gains, Step *trial) noexcept nogil:
    """Update the filter's belief with the source's measurement, on factors, and keep nothing."""
    trial[0] = filters.filter.trial
    trial.old, trial.transition, trial.components = filters.filter.now, NULL, &filters.source.sensor.measurement.components
    trial.gains = gains
    return filters.filter.table.factored_step(trial)


cdef inline bint expect_alone(FilterBatch filters, int lane) noexcept nogil:
    """One lane of `expect`, from an update's gains. False if no ellipsoid describes the track."""
    cdef int i, j, k
    cdef int read = 0
    cdef int n = filters.pack.n
    cdef int m = filters.pack.m
    cdef int width = filters.width
    cdef int stride = filters.filter.stride
    cdef const double *z = filters.pack.z
    cdef const Components *components = &filters.source.sensor.measurement.components
    cdef const Given *given = &filters.source.sensor.measurement.given
    cdef Ellipsoid *out = &filters.ellipsoid
    cdef double *L = out.L + lane
    cdef double *gains = filters.gains
    cdef Step trial
    if rehearse(filters, gains, &trial) != OK:
        return False
    for i in range(m):
        read += not isnan(z[i])
    # A reading that meets an unknown state costs nothing, so if all do, every distance is zero.
    if trial.scored != read and trial.old.unknown - trial.new.unknown != read:
        return False
    for i in range(m):
        out.centre[i * width + lane] = dot(n, given.H + i * stride, trial.old.x, 1, 0.0)
        out.precision[i * width + lane] = 1.0 / components.s[i] if trial.scored else 0.0
        if isnan(z[i]):
            out.precision[i * width + lane] = 0.0
        for j in range(i):  # how far each innovation moves what the later readings expect
            L[(i * m + j) * width] = dot(n, components.H + i * stride, gains + j * stride, 1, 0.0)
    # Those were the independent readings, so R's own factor multiplies theirs.
    for i in range(m - 1 if given.R else 0, 0, -1):
        for k in range(i):
            if not isnan(z[k]):
                for j in range(k):
                    L[(i * m + j) * width] += given.L[i * m + k] * L[(k * m + j) * width]
                L[(i * m + k) * width] += given.L[i * m + k]
    return True


cdef inline void one_by_one(FilterBatch filters, int row, const Detections *detections,
                            double *out) noexcept nogil:
    """Each distance as an update's nis. A reading that no update would take is infinitely far."""
    cdef Py_ssize_t k
    cdef int m = filters.pack.m
    cdef Step trial
    for k in range(detections.count):
        load_linear(filters.source, &filters.given, row, False, detections.z + k * m)
        out[k] = trial.nis if rehearse(filters, NULL, &trial) == OK else INFINITY
