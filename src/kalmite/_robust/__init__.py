"""The gate and Student-t noise.

update.pyx       what a filter calls to step when it has either
gating.py        `Gate`
gate.pyx         the gate around an engine
runs.pyx         its run of rejections for each component of each sensor
stored_runs.py   those of a pickle of format 1
chi_squared.pxd  the quantiles that the gate needs
noise.py         `StudentT`
student.pyx      the Student-t update of x and P
mixture.pxd      its posterior in one dimension, for a known scale
scales.pxd       the same, integrated over an uncertain scale
history.pyx      the record of a filter's first readings
refit.pyx        the one fit to that record
"""
