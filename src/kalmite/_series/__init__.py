"""Whole series: the passes over their rows, their results, and fitting.

calls.py                 `filter`, `smooth`, `log_likelihood` and a filter's `forecast`
job.py                   their input, as clean arrays
passes.py                chooses the loop for a job, and shares many series among threads
loops.pyx                includes the .pxi files
rows.pxi                 a series row by row: its arguments and its outputs
forward.pxi              the forward loop for one series
convergence.pxi          tells it when the gains have stopped changing
backward.pxi             the backward loop for one series
batch.pxi                both loops for many series, one in each vector lane
parallel.pxi             one long series in vector lanes
robust.py                smoothing with a gate or heavy tails, as plain smoothing of another series
episodes.py              that series, for a gate
pseudo_measurements.pxi  that series, for Student-t noise
result.py                `Result`, with its labels in labels.py, and its tables and plots in show.py
fit.py                   `fit`
variances.py             a model's noise, as parameters
likelihood.py            the likelihood of parameters, and why it may have no peak
newton.py                the climb to a peak
search.py                the scan for other peaks
"""
