from kalmite._core.table cimport Table


cdef const Table *table_for(int n) noexcept nogil
