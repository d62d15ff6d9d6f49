"""Filters stepped side by side, one in each vector lane, for banks and series.

pack.pxd     the layout of a pack of filters, and the table of a build's functions
lanes.pyx    a pack's step forward and back, compiled for each instruction set
sparse.pxd   the products of a predict, without the zeros of F
sensors.pxd  a pack's independent readings, and its distances from readings
stepper.pyx  loads a pack's arguments, and redoes each lane that failed alone
transpose.h  turns lanes into rows, in registers
"""
