from kalmite._core.pack cimport Lanes
from kalmite._core.table cimport Table


cdef const Table *table_for(int n) noexcept nogil
cdef const Lanes *lanes_for(int n, int m) except NULL
