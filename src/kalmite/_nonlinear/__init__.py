"""Nonlinear models, as linear ones made afresh at each step.

model.py       `NonlinearModel`, and the keywords that its functions take
filters.pyx    `ExtendedKalmanFilter` and `UnscentedKalmanFilter`. It includes the .pxi files
linearize.pxi  their source of steps, in error-state form
function.pxi   calls a user's f or h, and checks what comes back
tangent.pxi    a function's Jacobian, by differences
search.pxi     one column of it, where the first steps are in doubt
unscented.pxi  the unscented transform, as a linear model
series.pxi     that source on a series, with a log of the linear model that it met
series.py      results from that log, through the linear passes
"""
