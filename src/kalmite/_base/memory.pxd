# Blocks of doubles, zeroed and aligned for the widest vectors, and arrays that are used again.

cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject

from kalmite._base.inputs cimport data_of, new_array


cdef inline double *allocate(size_t count) except NULL:
    cdef char *raw = <char *>PyMem_Calloc(count + 8, sizeof(double))
    if raw == NULL:
        raise MemoryError()
    cdef char *block = raw + 64 - <size_t>raw % 64
    (<char **>block - 1)[0] = raw
    return <double *>block


cdef inline void release(double *block) noexcept:
    if block:
        PyMem_Free((<char **>block - 1)[0])


cdef inline double *carve(double **cursor, size_t count) noexcept nogil:
    """The next `count` doubles of a block."""
    cursor[0] += count
    return cursor[0] - count


cdef inline size_t doubles_in(size_t size) noexcept nogil:
    """How many doubles hold `size` bytes."""
    return (size + sizeof(double) - 1) // sizeof(double)


# The arrays that `step` returns. Making one costs as much as a small step, so an array that its
# user has let go of is used again. Two suffice: `x = kf.step(z)` holds one and fills the other.

cdef extern from *:
    """
    static inline int kalmite_reusable(PyObject *object, npy_intp n)
    {
    #ifdef Py_GIL_DISABLED
        return 0; /* a count of one proves nothing there */
    #else
        PyArrayObject_fields *array = (PyArrayObject_fields *)object;
        const int flags = NPY_ARRAY_CARRAY | NPY_ARRAY_OWNDATA;
        return object != Py_None && Py_REFCNT(object) == 1 && !array->weakreflist &&
               array->nd == 1 && array->dimensions[0] == n && array->strides[0] == 8 &&
               (array->flags & flags) == flags && array->descr->type_num == NPY_DOUBLE &&
               array->descr->byteorder == '=';
    #endif
    }
    """
    bint reusable "kalmite_reusable" (PyObject *array, cnp.npy_intp n)


cdef inline object snapshot(list pool, const double *x, int n):
    """A copy of x that no later call changes while anyone holds it. `pool` starts as two Nones."""
    cdef int i
    if reusable(PyList_GET_ITEM(pool, 0), n):
        array = <object>PyList_GET_ITEM(pool, 0)
    elif reusable(PyList_GET_ITEM(pool, 1), n):
        array = <object>PyList_GET_ITEM(pool, 1)
    else:
        array = new_array(1, n, 0)
        for i in range(n):  # before an old array is dropped, which may run a weak reference's code
            data_of(array)[i] = x[i]
        pool[0], pool[1] = array, pool[0]
        return array
    for i in range(n):
        data_of(array)[i] = x[i]
    return array
