"""Assertions that many tests share."""

import numpy as np


def assert_close(got, want, tolerance=1e-12):
    """Equal shapes, gaps and infinities, and the rest within `tolerance` of the largest entry."""
    got, want = np.asarray(got, dtype=float), np.asarray(want, dtype=float)
    assert got.shape == want.shape
    size = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * size)


def assert_covariance(P):
    """Exactly symmetric, and semidefinite once its units are divided out."""
    np.testing.assert_array_equal(P, P.T)
    assert (np.diag(P) >= 0).all()
    std = np.sqrt(np.diag(P))
    std[std == 0] = 1
    assert np.linalg.eigvalsh(P / std / std[:, None]).min() > -1e-12
