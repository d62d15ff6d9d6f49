# A filter with a constant gain, as the loop in constant.pyx reads it.

cdef struct Constant:
    int n, m, controls
    # Rows of n, padded. The first two hold the columns of a matrix that is applied to [x, u, z].
    const double *whole  # [(I - K H) F, (I - K H) B, K]: a step with nothing missing
    const double *motion  # [F, B]: a predict
    const double *H


cdef struct Rows:
    Py_ssize_t count
    const double *z
    const double *u  # row k's is at u + k * onward
    Py_ssize_t onward
    double *out  # count by n


# Steps the padded x through the rows. If one is bad, x comes out not finite. work holds 3 rows.
ctypedef void (*Loop)(const Constant *rule, const Rows *rows, double *x,
                      double *work) noexcept nogil
