"""The simple forms: filters that are a few lines of arithmetic.

forms.pyx          includes the .pxi files
one_state.pxi      `ExponentialFilter` and `ScalarKalmanFilter`
trackers.pxi       `AlphaBetaFilter` and `AlphaBetaGammaFilter`
scalar_filter.pxi  the base class of those four: arguments, errors and pickles
steps.pxi          their checked step, and their run over many rows
steady.pxi         `SteadyStateFilter`
gains.py           which fixed gains are stable, which are best, and how a filter starts on one
"""
