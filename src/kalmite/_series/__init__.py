"""Whole series: the passes over their rows, their results, and fitting."""
