"""Many filters of one model, whose tracks come and go.

bank.pyx       `Bank`: its arguments, its lock and its pickle
arguments.py   ids and tables that do not come as clean arrays
tracks.pyx     the tracks' states in packs, and the way from an id to its slot
workers.pyx    a call's work on the selected tracks, on threads where that pays
distances.pxd  Mahalanobis distances from a pack to many readings
"""
