cimport numpy as cnp
from cpython.float cimport PyFloat_Check


cdef inline bint may_have_labels(object value) noexcept:
    """False for the arguments that hot loops pass, which so skip the checks of labels."""
    if value is None or cnp.PyArray_CheckExact(value) or PyFloat_Check(value):
        return False
    if type(value) is list:
        return len(<list>value) > 0 and type((<list>value)[0]) not in (float, int, list, tuple)
    return type(value) is not int
