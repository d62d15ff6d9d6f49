from kalmite._isa.pack cimport Lanes
from kalmite._isa.table cimport Table

cdef const Table *table_for(int n) noexcept nogil
cdef const Lanes *lanes_for(int n, int m) except NULL
