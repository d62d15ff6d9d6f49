# Blocks of doubles, zeroed and aligned for the widest vectors.

from cpython.mem cimport PyMem_Calloc, PyMem_Free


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
