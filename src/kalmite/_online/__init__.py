"""Filters that take one measurement at a time.

linear.pyx  `KalmanFilter`
linear.pxd  `take_step`, and what the nonlinear filters need of base.pxi
base.pxi    what the linear, extended and unscented filters share
"""
