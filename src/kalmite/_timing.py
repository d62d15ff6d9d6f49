"""Dynamics in continuous time, which give F, Q and B for any time step."""

from typing import Literal, NamedTuple

import numpy as np

from kalmite._types import Array

Noise = Literal["white", "held", "jump"]

# The longest chain of integrators that counts as a polynomial in dt.
_LONGEST_CHAIN = 8


class Timing(NamedTuple):
    """dx/dt = A x + B u + noise, with a default step `dt`.

    W is the density of "white" noise. The other kinds are drawn once a step with variance W:
    "held" noise drives dx/dt all through the step, and a "jump" is added to x at its start.
    """

    A: Array
    W: Array
    B: Array | None
    dt: float
    noise: Noise
    one_q: bool = False  # whether W came from a single number q, which `fit` keeps as one
    one_r: bool = False  # likewise R

    def polynomials(self) -> tuple[Array, Array, Array] | None:
        """The coefficients of F, Q and B by rising power of dt, or None if A is not nilpotent."""
        n = len(self.A)
        terms = [np.eye(n)]
        with np.errstate(all="ignore"):
            while (term := self.A @ terms[-1] / len(terms)).any():
                if len(terms) == min(n, _LONGEST_CHAIN):
                    return None
                terms.append(term)
        F = np.array(terms)
        held = _integral(F)
        G = held if self.noise == "held" else F
        Q = np.zeros((2 * len(G) - 1, n, n))
        for power, left in enumerate(G @ self.W):
            Q[power : power + len(G)] += left @ G.transpose(0, 2, 1)
        Q = 0.5 * Q + 0.5 * Q.transpose(0, 2, 1)
        B = held @ (np.zeros((n, 0)) if self.B is None else self.B)
        return F, _integral(Q) if self.noise == "white" else Q, B


def _integral(coefficients: Array) -> Array:
    """The polynomial's integral from 0 to dt."""
    out = np.zeros((len(coefficients) + 1, *coefficients.shape[1:]))
    out[1:] = coefficients / np.arange(1.0, len(out))[:, None, None]
    return out
