"""Arguments as users hold them, turned into checked doubles, and the errors that name them."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from libc.math cimport INFINITY, NAN, fabs, isnan, sqrt
from libc.string cimport memcmp, memcpy

from kalmite._isa.dispatch cimport table_for
from kalmite._isa.table cimport (
    ASYMMETRIC, BACKWARDS, CONTRADICTION, CORRELATED, INDEFINITE, INFINITE_Z, NEGATIVE, NO_MEMORY,
    NOT_FINITE, OVERFLOW, UNKNOWN_SCALE, Table, padded,
)
from kalmite.kernels.target cimport SLACK

import numpy as np

from kalmite._base.containers import plain_array, unwrap

cdef extern from "Python.h":
    ctypedef struct PyFloatObject:
        double ob_fval

cnp.import_array()

MAX_SIZE = LARGEST
cdef double[LARGEST] ZEROS
cdef double[LARGEST] GAPS
GAPS = np.full(LARGEST, NAN).tolist()
cdef dict COMPLAINTS = {
    NOT_FINITE: "{} must be finite, got NaN or infinity",
    NEGATIVE: "{} must be positive semidefinite, got a negative variance",
    ASYMMETRIC: "{} must be symmetric, got a matrix that differs from its transpose",
    INDEFINITE: "{} must be positive semidefinite, got a matrix with a negative eigenvalue",
    BACKWARDS: "{} must not be negative: time cannot go back",
    INFINITE_Z: "z must be finite, or NaN where missing, got an infinite component",
    CONTRADICTION: "z contradicts what is already known exactly: its variance S is zero, as R is",
    OVERFLOW: "overflow: this step would take x or P past the range of float64",
    CORRELATED: (
        "R must be diagonal with StudentT noise, which gives each component an independent error"
    ),
    UNKNOWN_SCALE: (
        "the state that log_scale names must have a finite variance: give P0, with about 4 for it"
    ),
}


cdef int fail(Status status, const char *name, str where="") except -1:
    """Raise the error for a status. `where` may name a row, as in "row 3: "."""
    if status == NO_MEMORY:
        raise MemoryError()
    raise ValueError(where + COMPLAINTS[status].format(name.decode() if name else ""))


# ---- Conversion. Common containers take short cuts; `unwrap` handles the rest. ----

cdef inline bint read_number(object item, double *out) except -1:
    if PyFloat_Check(item):
        out[0] = PyFloat_AS_DOUBLE(item)
    elif item is None:
        out[0] = NAN
    elif PyLong_CheckExact(item) and -2**62 < item < 2**62:
        out[0] = item
    elif isinstance(item, (cnp.floating, cnp.integer)) and not cnp.is_timedelta64_object(item):
        out[0] = float(item)
    else:
        return False
    return True


cdef inline bint is_sequence(object value) noexcept:
    return type(value) is list or type(value) is tuple


cdef inline bint is_nested(object value) noexcept:
    return is_sequence(value) or (cnp.PyArray_CheckExact(value) and (<cnp.ndarray>value).ndim > 0)


cdef bint read_nested(object items, int ndim, const cnp.npy_intp *shape, Py_ssize_t size,
                      double *out) except -1:
    """Read `size` numbers from nested lists and arrays. False unless they have this shape."""
    cdef Py_ssize_t i
    cdef double number
    if not is_nested(items):  # a lone gap stands for a whole row
        if not (read_number(items, &number) and isnan(number)):
            return False
        for i in range(size):
            out[i] = NAN
        return True
    if not is_sequence(items):
        array = from_array(<cnp.ndarray>items)
        if array is None or (<cnp.ndarray>array).ndim != ndim:
            return False
        if memcmp((<cnp.ndarray>array).shape, shape, ndim * sizeof(cnp.npy_intp)):
            return False
        memcpy(out, data_of(array), size * sizeof(double))
        return True
    for i in range(shape[0]):
        if len(items) != shape[0]:
            return False
        if not (read_number(items[i], out + i) if ndim == 1 else read_nested(
                items[i], ndim - 1, shape + 1, size // shape[0], out + i * (size // shape[0]))):
            return False
    return len(items) == shape[0]


cdef object from_sequence(object items):
    """Nested lists of plain numbers, gaps and arrays as a clean array, or None."""
    cdef cnp.npy_intp[4] shape
    cdef int ndim = 0
    cdef double size = 1.0
    cdef double number
    level = items
    while level is not None:
        if ndim == 4:
            return None
        shape[ndim] = len(level)
        size *= shape[ndim]
        ndim += 1
        inner, level = level, None
        for item in inner:  # the first that is no gap has the shape of them all
            if is_nested(item):
                level = item
            if level is not None or not (read_number(item, &number) and isnan(number)):
                break
    array = cnp.PyArray_SimpleNew(ndim, shape, cnp.NPY_DOUBLE)
    return array if read_nested(items, ndim, shape, <Py_ssize_t>size, data_of(array)) else None


cdef object from_array(cnp.ndarray source):
    """An array of real numbers as a clean array, or None if it holds anything else."""
    cdef Py_ssize_t i
    cdef int kind = cnp.PyArray_TYPE(source)
    cdef char *item
    if is_clean(source):
        return source
    if kind == cnp.NPY_OBJECT and source.ndim and source.size:
        return from_sequence(source.tolist())
    if not (cnp.PyArray_ISINTEGER(source) or cnp.PyArray_ISFLOAT(source)):
        return None
    if not (source.ndim == 1 and cnp.PyArray_ISBEHAVED_RO(source)
            and kind in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT, cnp.NPY_INT64)):
        return cnp.PyArray_FROM_OTF(source, cnp.NPY_DOUBLE,
                                    cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST)
    array = new_array(1, source.shape[0], 0)  # NumPy's own cast costs two small steps
    cdef double *out = data_of(array)
    for i in range(source.shape[0]):
        item = source.data + i * source.strides[0]
        if kind == cnp.NPY_DOUBLE:
            out[i] = (<double *>item)[0]
        elif kind == cnp.NPY_FLOAT:
            out[i] = (<float *>item)[0]
        else:
            out[i] = (<cnp.int64_t *>item)[0]
    return array


cdef object floats(object value, str name):
    """None, a float or a C-contiguous float64 array, with NaN for whatever marks a gap.

    It may run Python code, so call it on every argument before touching a filter's buffers.
    """
    cdef double number
    if value is None or is_clean(value) or PyFloat_Check(value):
        return value
    array = None
    if is_sequence(value):
        array = from_sequence(value)
    elif cnp.PyArray_CheckExact(value):
        array = from_array(<cnp.ndarray>value)
    elif read_number(value, &number):
        return number
    elif cnp.PyArray_CheckExact(plain := plain_array(value)):
        array = from_array(<cnp.ndarray>plain)
    return unwrap(value, name) if array is None else array


def as_floats(value, str name):
    """`value` as a float64 array, which may be `value` itself, with NaN for gaps."""
    return cnp.PyArray_FROM_O(floats(NAN if value is None else value, name))


cdef int as_number(object value, str name, double *out) except -1:
    """One finite number, however it is held."""
    cdef Entry entry
    a = floats(NAN if value is None else value, name)
    as_vector(a, name, 1, -1, &entry)
    if not isfinite(entry.data[0]):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    out[0] = entry.data[0]
    return 0


def clean(value, str name):
    """`value` as None, a float, or a float64 array that the kernels can read."""
    return floats(value, name)


def number(value, str name):
    """`value` as one finite float."""
    cdef double out
    as_number(value, name, &out)
    return out


# ---- Shapes. ----

cdef struct Shape:  # of one entry; ndim is -1 if the leading axis is wrong
    int ndim
    Py_ssize_t height, width


cdef inline Shape look(object a, Py_ssize_t rows, Entry *out) noexcept:
    cdef int skip = rows >= 0
    cdef Shape shape = Shape(0, 1, 1)
    out.size, out.onward = 1, 0
    if PyFloat_Check(a):
        out.data = &(<PyFloatObject *><PyObject *>a).ob_fval
        return shape
    cdef cnp.npy_intp *sizes = cnp.PyArray_DIMS(<cnp.ndarray>a)
    out.data = data_of(a)
    if cnp.PyArray_NDIM(<cnp.ndarray>a) == 0:
        return shape
    shape.ndim = cnp.PyArray_NDIM(<cnp.ndarray>a) - skip
    if shape.ndim > 2 or (skip and sizes[0] != rows and sizes[0] != 1):
        return Shape(-1, -1, -1)
    if shape.ndim > 0:
        shape.height = sizes[skip]
    if shape.ndim > 1:
        shape.width = sizes[skip + 1]
    out.size = shape.height * shape.width
    out.onward = out.size if skip and sizes[0] == rows else 0  # a first axis of 1 is shared
    return shape


cdef inline bint is_vector(Shape shape, int n) noexcept:
    return (shape.height == n and shape.width == 1) or (shape.height == 1 and shape.width == n)


cdef int wrong_shape(object a, str name, list shapes, Py_ssize_t rows) except -1:
    lead = (rows,) if rows >= 0 else ()
    wanted = " or ".join(dict.fromkeys([str(lead + shape).replace("'", "") for shape in shapes]))
    got = "a scalar" if PyFloat_Check(a) or not a.shape else a.shape
    hint = f"; the first axis counts the rows, and {name}[None] is one for all" if lead else ""
    raise ValueError(f"{name} must have shape {wanted}, got {got}{hint}")


cdef int as_vector(object a, str name, int n, Py_ssize_t rows, Entry *out) except -1:
    """n numbers. Unless they are a measurement, a plain 0 stands for n zeros."""
    out[0] = left_out()
    if a is None:
        return 0
    cdef Shape shape = look(a, rows, out)
    if is_vector(shape, n):
        return 0
    if shape.ndim == 0 and out.onward == 0 and out.data[0] == 0.0 and name != "z":
        out[0] = Entry(&ZEROS[0], n, 0)
        return 0
    return wrong_shape(a, name, [(n,)], rows)


cdef const double *other_measurement(object z, int m) except NULL:
    cdef Entry entry
    if z is None:
        return GAPS
    cdef Shape shape = look(z, -1, &entry)
    if shape.ndim == 0 and isnan(entry.data[0]):
        return GAPS
    if not is_vector(shape, m):
        wrong_shape(z, "z", [(m,)], -1)
    return entry.data


cdef int as_matrix(object a, str name, int height, int width, Py_ssize_t rows,
                   Entry *out) except -1:
    """A matrix of which one dimension may be free (-1). Returns that dimension.

    A vector is one row or one column, whichever fits.
    """
    out[0] = left_out()
    if a is None:
        return 0
    cdef Shape shape = look(a, rows, out)
    if shape.ndim == 1 and (shape.height == width or height == 1):
        shape = Shape(2, 1, shape.height)
    cdef Py_ssize_t free = shape.height if height < 0 else shape.width
    if free < 1 or height not in (-1, shape.height) or width not in (-1, shape.width):
        wanted = ("m" if height < 0 else height, "k" if width < 0 else width)
        return wrong_shape(a, name, [wanted], rows)
    if free > LARGEST:
        raise ValueError(f"{name} has shape {a.shape}, but the limit is {LARGEST} a side")
    return free


cdef bint may_be_one_matrix(int n, const double *C) noexcept:
    """Whether C is symmetric, to rounding. Equal entries are only ever meant as variances."""
    cdef int i, j
    cdef bint equal = True
    cdef double slack
    for i in range(n):
        for j in range(i + 1):
            equal &= C[i * n + j] == C[0]
            if i == j or C[i * n + j] == C[j * n + i]:
                continue
            slack = SLACK * sqrt(C[i * (n + 1)]) * sqrt(C[j * (n + 1)])
            if not fabs(C[i * n + j] - C[j * n + i]) <= slack < INFINITY:
                return False
    return not equal


cdef int as_covariance(object a, str name, int n, Py_ssize_t rows, Entry *out) except -1:
    """One variance for all n components, one for each, or the whole matrix."""
    out[0] = left_out()
    if a is None:
        return 0
    cdef Shape shape = look(a, rows, out)
    if rows == n > 1 and shape.ndim == 1 and out.onward == n and may_be_one_matrix(n, out.data):
        raise ValueError(
            f"{name} is symmetric with shape {a.shape}, so it could be one matrix or {n} "
            f"diagonals: pass {name}[None] for one matrix that all share, or {name}[:, :, None] "
            f"for a diagonal in each row"
        )
    if shape.ndim == 0 or is_vector(shape, n) or shape.height == shape.width == n:
        return 0
    return wrong_shape(a, name, [(n, n), (n,), ()] if rows >= 0 else [(n, n), (n,)], rows)


cdef Status load_covariance(Entry C, int n, int stride, const double *z, double *out,
                            bint *diagonal) noexcept nogil:
    """Write C as a symmetric matrix with rows `stride` apart. Its definiteness is not checked.

    Where z is given and NaN, that row and column of C are ignored, and zero.
    """
    cdef int i, j
    cdef bint full = C.size > n
    cdef double lower, upper, slack
    diagonal[0] = True
    for i in range(n):
        lower = 0.0 if z and isnan(z[i]) else C.data[i * (n + 1) if full else i * (C.size > 1)]
        if not isfinite(lower):
            return NOT_FINITE
        if lower < 0.0:
            return NEGATIVE
        out[i * stride + i] = lower
        for j in range(i):
            lower = upper = 0.0
            if full and not (z and (isnan(z[i]) or isnan(z[j]))):
                lower, upper = C.data[i * n + j], C.data[j * n + i]
            if lower - upper != 0.0:
                if not (isfinite(lower) and isfinite(upper)):
                    return NOT_FINITE
                slack = SLACK * sqrt(out[i * stride + i]) * sqrt(out[j * stride + j])
                if fabs(lower - upper) > slack:
                    return ASYMMETRIC
                lower = 0.5 * lower + 0.5 * upper
            diagonal[0] &= lower == 0.0
            out[i * stride + j] = out[j * stride + i] = lower
    return OK


def covariance(value, str name, int n):
    """`value` as a checked, read-only n by n covariance."""
    cdef Entry entry
    cdef bint diagonal
    cdef const Table *table = table_for(n)
    cdef int stride = padded(table, n)
    value = as_floats(value, name)
    as_covariance(value, name, n, -1, &entry)
    scratch = np.zeros((3 * n + 2, stride))
    cdef double *C = data_of(scratch)
    cdef double *G = C + n * stride
    cdef double *w = G + n * stride
    cdef Status status = load_covariance(entry, n, stride, NULL, C, &diagonal)
    if status == OK and not diagonal and table.pivoted_ldl(n, C, w + stride, G, w) < 0:
        status = INDEFINITE
    if status != OK:
        fail(status, name.encode())
    return unpadded(C, n, n, stride, 1)


def locate(error, str where):
    """Say where an error arose: in its message if it is ours, and else in a note."""
    if type(error) in (ValueError, TypeError) and not hasattr(error, "__notes__"):
        error.args = (f"{where}{error}",)
    else:
        error.add_note(f"in {where.rstrip(':, ')}")
