# What other modules use of inputs.pyx. For the inline functions, call `cnp.import_array()` first.

cimport numpy as cnp
from cpython.float cimport PyFloat_Check
from libc.math cimport isfinite

from kalmite._isa.table cimport OK, Status

cdef enum:
    LARGEST = 512  # states, components or controls


cdef struct Entry:  # an argument's numbers, borrowed from what `floats` returned
    const double *data  # NULL if the argument was left out
    Py_ssize_t size  # of one entry; for a covariance it tells scalar, diagonal and full apart
    Py_ssize_t onward  # to the next row's entry, or 0 if all rows share it


cdef object floats(object value, str name)
cdef int as_number(object value, str name, double *out) except -1

# These check the shape of what `floats` returned, or take None. `rows` is the length of a leading
# axis that series and banks have, or -1 for none.
cdef int as_vector(object a, str name, int n, Py_ssize_t rows, Entry *out) except -1
cdef int as_matrix(object a, str name, int height, int width, Py_ssize_t rows, Entry *out) except -1
cdef int as_covariance(object a, str name, int n, Py_ssize_t rows, Entry *out) except -1

cdef Status load_covariance(Entry C, int n, int stride, const double *z, double *out,
                            bint *diagonal) noexcept nogil
cdef int fail(Status status, const char *name, str where=*) except -1
cdef const double *other_measurement(object z, int m) except NULL


cdef inline int check(Status status, const char *name) except -1:
    return 0 if status == OK else fail(status, name)


cdef inline const double *as_measurement(object z, int m) except NULL:
    """The m components of a z that `floats` has made. A lone gap stands for them all."""
    if cnp.PyArray_CheckExact(z) and cnp.PyArray_NDIM(<cnp.ndarray>z) == 1:
        if cnp.PyArray_DIMS(<cnp.ndarray>z)[0] == m:
            return data_of(z)
    return other_measurement(z, m)


cdef inline Entry left_out() noexcept nogil:
    return Entry(NULL, 0, 0)


cdef inline Entry at(Entry entries, Py_ssize_t row) noexcept nogil:
    """One row's entry."""
    return Entry(entries.data + row * entries.onward, entries.size, 0)


cdef inline bint all_finite(const double *data, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint finite = True
    for i in range(size):
        finite &= isfinite(data[i]) != 0
    return finite


cdef inline bint is_clean(object value) noexcept:
    """Whether this is an array that the kernels can read as it is."""
    return (cnp.PyArray_CheckExact(value)
            and cnp.PyArray_TYPE(<cnp.ndarray>value) == cnp.NPY_DOUBLE
            and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value))


cdef inline double *data_of(object array) noexcept:
    return <double *>cnp.PyArray_DATA(<cnp.ndarray>array)


cdef inline double *wanted(dict arrays, str name) except? NULL:
    return data_of(arrays[name]) if name in arrays else NULL


cdef inline object new_array(int ndim, cnp.npy_intp rows, cnp.npy_intp columns):
    """An unfilled array of shape (rows,) or (rows, columns)."""
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_SimpleNew(ndim, shape, cnp.NPY_DOUBLE)


cdef inline object frozen(object array):
    cnp.PyArray_CLEARFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef inline object unpadded(const double *rows, int height, int width, int down, int across):
    """A read-only copy of the matrix whose entry (i, j) lies at i * down + j * across."""
    cdef int i, j
    array = new_array(2, height, width)
    for i in range(height):
        for j in range(width):
            data_of(array)[i * width + j] = rows[i * down + j * across]
    return frozen(array)


cdef inline bint may_have_labels(object value) noexcept:
    """False for the arguments that hot loops pass, which so skip the checks of labels."""
    if value is None or cnp.PyArray_CheckExact(value) or PyFloat_Check(value):
        return False
    if type(value) is list:
        return len(<list>value) > 0 and type((<list>value)[0]) not in (float, int, list, tuple)
    return type(value) is not int
