"""Filters that take one reading at a time.

base.pyx     what the linear, extended and unscented filters share
linear.pyx   `KalmanFilter`
"""
