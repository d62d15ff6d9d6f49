from kalmite._core.table cimport Table
from kalmite._lanes.pack cimport Lanes


cdef void *load(str kernels, int widest) except NULL
cdef const Table *table_for(int n) noexcept nogil
cdef const Lanes *lanes_for(int n, int m) except NULL
