"""H, R and a reading in the kernels' layout, with correlated noise made independent."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport isfinite
from libc.string cimport memset

from kalmite._base.inputs cimport (
    all_finite, as_covariance, as_matrix, data_of, fail, frozen, load_covariance, new_array,
    unpadded,
)
from kalmite._base.memory cimport allocate, carve, release
from kalmite._isa.dispatch cimport table_for
from kalmite._isa.table cimport INDEFINITE, NEGATIVE, NOT_FINITE, padded

from kalmite._base.inputs import as_floats

cnp.import_array()


cdef Sensor blank(int n):
    cdef Sensor self = Sensor.__new__(Sensor)
    self.n, self.table = n, table_for(n)
    self.stride = padded(self.table, n)
    return self


def from_matrices(int n, H, R):
    """A model's sensor."""
    cdef Sensor self = blank(n)
    cdef Entry H_entry, R_entry
    H, R = as_floats(H, "H"), as_floats(R, "R")
    self.m = as_matrix(H, "H", -1, n, -1, &H_entry)
    as_covariance(R, "R", self.m, -1, &R_entry)
    self.reserve(self.m, True)
    cdef Status status = self.vary(self.m, H_entry, R_entry, self.z)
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
    """The diagonal of R, with 1 where the reading is missing."""
    cdef int i
    cdef Py_ssize_t step = m + 1 if R.size > m else R.size > 1
    for i in range(m):
        out[i] = 1.0 if isnan(z[i]) else R.data[i * step]
        if not isfinite(out[i]):
            return NOT_FINITE
        if out[i] < 0.0:
            return NEGATIVE
    return OK


@cython.final
cdef class Sensor:
    """A model's sensor never changes, so threads share it. Each makes its own `variation`."""

    def __dealloc__(self):
        PyMem_Free(self.z)
        release(self.own)

    cpdef tuple matrices(self):
        """H and R of the last reading, or of the model, as read-only arrays."""
        cdef int i
        cdef int m = self.components.m
        if self.arrays is not None:
            return self.arrays
        H = unpadded(self.given.H, m, self.n, self.stride, 1)
        if self.given.R:
            R = unpadded(self.given.R, m, m, m, 1)
        else:
            R = frozen(new_array(2, m, m))
            memset(data_of(R), 0, m * m * sizeof(double))
            for i in range(m):
                data_of(R)[i * m + i] = self.given.variances[i]
        if self.base is None:
            with cython.critical_section(self):
                self.arrays = self.arrays or (H, R)
        return H, R

    cdef Sensor variation(self):
        cdef Sensor other = blank(self.n)
        other.base, other.m = self, self.m
        other.reserve(self.m, self.given.R != NULL)
        return other

    cdef int reserve(self, int m, bint matrices) except -1:
        """Make room for m readings, and for their H and R if `matrices`."""
        cdef double *block
        cdef size_t side
        if m > self.capacity:
            block = <double *>PyMem_Calloc(3 * m, sizeof(double))
            if not block:
                raise MemoryError()
            PyMem_Free(self.z)
            release(self.own)
            self.z, self.whitened, self.components.s = block, block + m, block + 2 * m
            self.capacity, self.own, self.varied = m, NULL, True
        if matrices and not self.own:
            side = padded(self.table, self.capacity)
            self.own = allocate((2 * self.capacity + 1) * self.stride + 4 * (side + 1) * side)
        return 0

    cdef int describe(self, H, R, Py_ssize_t rows, Entry *H_out, Entry *R_out) except -1:
        """Check the shapes of an update's H and R, which `floats` has made. Returns m."""
        cdef int m = as_matrix(H, "H", -1, self.n, rows, H_out) or self.m
        if m != self.m and R is None:
            raise ValueError(
                f"R is required, because this H has {m} rows and the model's R is for {self.m}"
            )
        as_covariance(R, "R", m, rows, R_out)
        if H is not None or R is not None:
            self.reserve(m, True)
        return m

    cdef Status vary(self, int m, Entry H, Entry R, const double *z) noexcept nogil:
        """Become the model's sensor with H and R in the place of its own, for the gaps in z."""
        cdef int i
        cdef bint diagonal
        cdef bint gaps = False
        cdef Status status
        cdef double *s = self.components.s
        cdef int side = padded(self.table, self.capacity)
        if self.base is not None:
            self.given, self.components = self.base.given, self.base.components
        self.components.m, self.components.s = m, s
        for i in range(m):
            gaps |= isnan(z[i])
        self.varied = H.data or R.data or (gaps and self.given.R)
        self.components.z = self.whitened if self.given.R else self.z
        if not self.varied:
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
            self.given.H, self.culprit = own_H, "H"
            status = load_H(self.n, self.stride, m, H.data, z, own_H)
            if status != OK:
                return status
        if R.data:
            self.given.variances, self.given.R, self.culprit = variances, NULL, "R"
            status = load_variances(m, R, z, variances)
            if status == OK and R.size > m:
                status = load_covariance(R, m, m, z, own_R, &diagonal)
                if status == OK and not diagonal:
                    self.given.R = own_R
                    status = check_definite(self.table, m, own_R, L, r, cursor)
            if status != OK:
                return status

        self.components.H, self.components.r, self.components.z = self.given.H, self.given.variances, z
        if self.given.R:
            self.table.separate(self.n, m, z, self.given.R, self.given.H, L, independent_H, r)
            self.given.L = L
            self.components.H, self.components.r, self.components.z = independent_H, r, self.whitened
        self.table.sensitivity(self.n, m, self.components.H, self.components.r, weights)
        self.components.weights = weights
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
