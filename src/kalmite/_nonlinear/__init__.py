"""Nonlinear models, as linear ones made afresh at each step.

model.py       `NonlinearModel`
keywords.py    which of a call's keywords reach which function
function.pyx   calls a user's f or h, and checks what comes back
tangent.pxd    a function's Jacobian, by differences
search.pxd     one column of it, where the first steps are in doubt
unscented.pxd  the unscented transform, as a linear model
linearize.pyx  a predict and an update, each made linear for the kernels
filters.pyx    `ExtendedKalmanFilter` and `UnscentedKalmanFilter`
trail.pyx      a pass over a series, which records the linear model that it met
series.py      results from that record, through the linear passes
"""
