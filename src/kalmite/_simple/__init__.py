"""The simple forms: filters that are a few lines of arithmetic.

scalar.pyx       `ExponentialFilter` and `ScalarKalmanFilter`
trackers.pyx     `AlphaBetaFilter` and `AlphaBetaGammaFilter`
gains.py         which of their gains are stable, and which are best
form.pyx         the base class of those four: arguments, errors and pickles
steps.pyx        their checked step, and their run over many rows
steady.pyx       `SteadyStateFilter`
start.py         which states its first readings set, and by what gain
plan.pyx         its model and gain, first readings and errors
"""
