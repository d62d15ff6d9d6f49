"""Whole series: the passes over their rows, their results, and fitting.

calls.py                 `filter`, `smooth` and `log_likelihood`
job.py                   their input, as clean arrays
log.pyx                  that input, row by row
passes.py                chooses the pass for a job
forward.pyx              the filter's pass, into the arrays of record.pxd
convergence.pyx          tells it when the gains have stopped changing
smoother.pyx             the smoother's passes, and backward.pyx its step
many.py                  many series, on threads
batch.pyx                many series, one in each vector lane
parallel.pyx             one long series in vector lanes
robust.py                smoothing with a gate or heavy tails, as plain smoothing of another series
episodes.py              that series, for a gate
pseudo_measurements.pyx  that series, for Student-t noise
result.py                `Result`, with its labels in labels.py, and its tables and plots in show.py
fit.py                   `fit`
variances.py             a model's noise, as parameters
likelihood.py            the likelihood of parameters, and why it may have no peak
newton.py                the climb to a peak
search.py                the scan for other peaks
"""
