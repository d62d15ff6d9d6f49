"""Many filters of one model, whose tracks come and go.

bank.pyx      `Bank`: its arguments, its lock and its pickle. It includes the next two
tracks.pxi    the tracks' states in packs, and the way from an id to its slot
workers.pxi   a call's steps or distances for the selected tracks, on threads where that pays
arguments.py  ids and tables that do not come as clean arrays
"""
