"""Filters stepped side by side, one in each vector lane, for banks and series."""
