from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_CheckExact
from cpython.object cimport PyObject

from kalmite._isa.recurrences cimport Coefficients, Kind
from kalmite._simple.steps cimport State, quick_step

cdef extern from *:
    """
    /* Overwrite a float that nobody else holds, and say whether it was one. */
    static inline int kalmite_refill(PyObject *number, double value)
    {
    #if defined(Py_GIL_DISABLED) || defined(PYPY_VERSION)
        return 0; /* a count of one proves nothing there */
    #else
        if (Py_REFCNT(number) != 1 || number == Py_None) return 0;
        ((PyFloatObject *)number)->ob_fval = value;
        return 1;
    #endif
    }
    """
    bint refill "kalmite_refill" (PyObject *number, double value)


cdef class ScalarFilter:
    cdef Kind kind
    cdef Coefficients rule
    cdef State state
    cdef tuple gains  # as they were given
    cdef object first, second  # the floats that `step` last made, or None
    cdef object __weakref__

    cdef int begin(self, const Coefficients *rule, const State *state, tuple gains) except -1
    cdef int take(self, const Coefficients *rule, const double *u, const double *z) except -1
    cdef object sweep(self, z, u, q, r)
    cdef object slow_step(self, double u, double z)
    cdef int assign(self, int index, value, str name) except -1


cdef double other_number(object value, str name) except? -1.0


cdef inline double reading(object z) except? -1.0:
    """One number, or NaN for a gap."""
    return PyFloat_AS_DOUBLE(z) if PyFloat_CheckExact(z) else other_number(z, "z")


cdef inline double control(object u) except? -1.0:
    if PyFloat_CheckExact(u):
        return PyFloat_AS_DOUBLE(u)
    return 0.0 if u is None else other_number(u, "u")


cdef inline object step_form(Kind kind, ScalarFilter form, double u, double z):
    """Step a form whose lock is held, and return its estimate.

    Making a float and freeing it costs more than the step, so one that its user has let go of is
    used again. Two suffice: `x = kf.step(z)` holds one and fills the other.
    """
    if not quick_step(kind, &form.rule, &form.state, u, z):
        return form.slow_step(u, z)
    if refill(<PyObject *>form.first, form.state.x[0]):
        return form.first
    if refill(<PyObject *>form.second, form.state.x[0]):
        return form.second
    form.first, form.second = form.state.x[0], form.first
    return form.first
