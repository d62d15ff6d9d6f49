# H, R and z in the kernels' layout, with correlated noise made independent.

cdef Sensor blank_sensor(int n):
    cdef Sensor self = Sensor.__new__(Sensor)
    self.n, self.stride = n, padded(table_for(n), n)
    return self


def matrix_sensor(int n, H, R):
    """A model's sensor."""
    cdef Sensor self = blank_sensor(n)
    cdef Entry H_entry, R_entry
    H, R = as_floats(H, "H"), as_floats(R, "R")
    self.m = as_matrix(H, "H", -1, n, -1, &H_entry)
    as_covariance(R, "R", self.m, -1, &R_entry)
    self.reserve(self.m, True)
    cdef Status status = self.vary(self.m, H_entry, R_entry, self.measurement.z)
    if status != OK:
        fail(status, self.culprit)
    return self


cdef Status load_H(int n, int stride, int m, const double *H, const double *z,
                   double *out) noexcept nogil:
    cdef int i, j
    for i in range(m):
        if not (isnan(z[i]) or all_finite(H + i * n, n)):
            return NOT_FINITE
        for j in range(n):
            out[i * stride + j] = 0.0 if isnan(z[i]) else H[i * n + j]
    return OK


cdef Status load_variances(int m, Entry R, const double *z, double *out) noexcept nogil:
    """The diagonal of R, with 1 where the component is missing."""
    cdef int i
    cdef Py_ssize_t apart = m + 1 if R.size > m else R.size > 1
    for i in range(m):
        out[i] = 1.0 if isnan(z[i]) else R.data[i * apart]
        if not isfinite(out[i]):
            return NOT_FINITE
        if out[i] < 0.0:
            return NEGATIVE
    return OK


@cython.final
@cython.no_gc
cdef class Sensor:
    """A model's sensor never changes, so threads share it. Each makes its own `variation`."""

    def __dealloc__(self):
        PyMem_Free(self.measurement.z)
        release(self.own)

    cpdef tuple matrices(self):
        """H and R of the last measurement, or of the model, as read-only arrays."""
        cdef int i
        cdef int m = self.measurement.components.m
        if self.arrays is not None:
            return self.arrays
        H = unpadded(self.measurement.given.H, m, self.n, self.stride, 1)
        if self.measurement.given.R:
            R = unpadded(self.measurement.given.R, m, m, m, 1)
        else:
            R = frozen(new_array(2, m, m))
            memset(data_of(R), 0, m * m * sizeof(double))
            for i in range(m):
                data_of(R)[i * m + i] = self.measurement.given.variances[i]
        if self.base is None:
            with cython.critical_section(self):
                self.arrays = self.arrays or (H, R)
        return H, R

    cdef Sensor variation(self):
        cdef Sensor other = blank_sensor(self.n)
        other.base, other.m = self, self.m
        other.reserve(self.m, self.measurement.given.R != NULL)
        return other

    cdef int reserve(self, int m, bint matrices) except -1:
        """Make room for m components, and for their H and R if `matrices`."""
        cdef double *block
        cdef size_t side
        if m > self.capacity:
            block = <double *>PyMem_Calloc(3 * m, sizeof(double))
            if not block:
                raise MemoryError()
            PyMem_Free(self.measurement.z)
            release(self.own)
            self.measurement.z, self.measurement.whitened = block, block + m
            self.measurement.components.s = block + 2 * m
            self.capacity, self.own, self.measurement.varied = m, NULL, True
        if matrices and not self.own:
            side = padded(table_for(self.n), self.capacity)
            self.own = allocate((2 * self.capacity + 1) * self.stride + 4 * (side + 1) * side)
        return 0

    cdef int describe(self, H, R, Py_ssize_t rows, Arguments *out) except -1:
        """Check the shapes of an update's H and R, which `floats` has made."""
        cdef int m = as_matrix(H, "H", -1, self.n, rows, &out.H) or self.m
        if m != self.m and R is None:
            raise ValueError(
                f"R is required, because this H has {m} rows and the model's R is for {self.m}"
            )
        as_covariance(R, "R", m, rows, &out.R)
        if H is not None or R is not None:
            self.reserve(m, True)
        out.m = m
        return 0

    cdef Status vary(self, int m, Entry H, Entry R, const double *z) noexcept nogil:
        """Become the model's sensor with H and R in the place of its own, for the gaps in z."""
        cdef int i
        cdef bint diagonal
        cdef bint gaps = False
        cdef Status status
        cdef Measurement *held = &self.measurement
        cdef double *s = held.components.s
        cdef const Table *table = table_for(self.n)
        cdef int side = padded(table, self.capacity)
        if self.base is not None:
            held.given = self.base.measurement.given
            held.components = self.base.measurement.components
        held.components.m, held.components.s = m, s
        for i in range(m):
            gaps |= isnan(z[i])
        held.varied = H.data or R.data or (gaps and held.given.R)
        held.components.z = held.whitened if held.given.R else held.z
        if not held.varied:
            return OK

        cdef double *cursor = self.own
        cdef double *own_H = carve(&cursor, self.capacity * self.stride)
        cdef double *independent_H = carve(&cursor, self.capacity * self.stride)
        cdef double *weights = carve(&cursor, self.stride)
        cdef double *variances = carve(&cursor, side)
        cdef double *r = carve(&cursor, side)
        cdef double *own_R = carve(&cursor, side * side)
        cdef double *L = carve(&cursor, side * side)
        if H.data:
            held.given.H, self.culprit = own_H, "H"
            status = load_H(self.n, self.stride, m, H.data, z, own_H)
            if status != OK:
                return status
        if R.data:
            held.given.variances, held.given.R, self.culprit = variances, NULL, "R"
            status = load_variances(m, R, z, variances)
            if status == OK and R.size > m:
                status = load_covariance(R, m, m, z, own_R, &diagonal)
                if status == OK and not diagonal:
                    held.given.R = own_R
                    status = check_definite(table, m, own_R, L, r, cursor)
            if status != OK:
                return status

        held.components.H, held.components.r = held.given.H, held.given.variances
        held.components.z = z
        if held.given.R:
            table.separate(self.n, m, z, held.given.R, held.given.H, L, independent_H, r)
            held.components.H, held.components.r = independent_H, r
            held.given.L, held.components.z = L, held.whitened
        table.sensitivity(self.n, m, held.components.H, held.components.r, weights)
        held.components.weights = weights
        return OK


cdef Status check_definite(const Table *table, int m, const double *R, double *G, double *w,
                           double *work) noexcept nogil:
    """G and w are scratch for `pivoted_ldl`, and work holds 2 m + 1 rows of m."""
    cdef int i, j
    cdef int side = padded(table, m)
    for i in range(m):
        for j in range(side):
            work[i * side + j] = R[i * m + j] if j < m else 0.0
    return INDEFINITE if table.pivoted_ldl(m, work, work + m * side, G, w) < 0 else OK
