"""Nonlinear models, as linear ones made afresh at each step."""
