"""Other ways to filter a series. Each takes a model and z, and returns a job for x and P."""

import functools
import os

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")

import jax
import jax.numpy as jnp
import numba
import numpy as np
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

jax.config.update("jax_enable_x64", True)


def statsmodels_system(model, z):
    n, m = model.H.T.shape
    system = kalman_smoother.KalmanSmoother(m, n, design=model.H, obs_cov=model.R)
    system["transition"], system["selection"], system["state_cov"] = model.F, np.eye(n), model.Q
    system.bind(z.copy())
    system.initialize_known(model.F @ model.x0, model.F @ model.P0 @ model.F.T + model.Q)
    return system


def statsmodels_filter(model, z):
    system = statsmodels_system(model, z)
    unneeded = kalman_filter.MEMORY_CONSERVE & ~kalman_filter.MEMORY_NO_FILTERED

    def job():
        found = system.filter(conserve_memory=unneeded & ~kalman_filter.MEMORY_NO_PREDICTED)
        return found.filtered_state.T, found.filtered_state_cov.T

    return job


def statsmodels_smooth(model, z):
    system = statsmodels_system(model, z)

    def job():
        found = system.smooth(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)
        return found.smoothed_state.T, found.smoothed_state_cov.T

    return job


@jax.jit
def _scan(F, H, Q, R, x0, P0, measurements):
    def step(belief, z):
        x, P = F @ belief[0], F @ belief[1] @ F.T + Q
        read = ~jnp.isnan(z[0])
        HP = H @ P
        K = jnp.where(read, jnp.linalg.solve(HP @ H.T + R, HP).T, 0.0)
        P = P - K @ HP
        belief = x + K @ jnp.where(read, z - H @ x, 0.0), (P + P.T) / 2
        return belief, belief

    return jax.lax.scan(step, (x0, P0), measurements)[1]


def jax_filter(model, z):
    arguments = jax.device_put((model.F, model.H, model.Q, model.R, model.x0, model.P0, z))
    return lambda: jax.block_until_ready(_scan(*arguments))


@functools.cache
def _numba_loop(n, m):
    """Fixed sizes, one component at a time, the short form, one triangle, and no checks."""

    @numba.njit(fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")
    def loop(F, H, Q, r, x0, P0, z, xs, Ps):
        x, P, moved, FP, Ph = x0.copy(), P0.copy(), np.empty(n), np.empty((n, n)), np.empty(n)
        for row in range(len(z)):
            for i in range(n):
                total = 0.0
                for k in range(n):
                    total += F[i, k] * x[k]
                moved[i] = total
                for j in range(n):
                    total = 0.0
                    for k in range(n):
                        total += F[i, k] * P[j, k]
                    FP[i, j] = total
            for i in range(n):
                x[i] = moved[i]
                for j in range(i + 1):
                    total = Q[i, j]
                    for k in range(n):
                        total += FP[i, k] * F[j, k]
                    P[i, j] = P[j, i] = total
            for sensor in range(m):
                if np.isnan(z[row, sensor]):
                    continue
                y, s = z[row, sensor], r[sensor]
                for i in range(n):
                    total = 0.0
                    for k in range(n):
                        total += P[i, k] * H[sensor, k]
                    Ph[i] = total
                    y -= H[sensor, i] * x[i]
                    s += H[sensor, i] * total
                for i in range(n):
                    gain = Ph[i] / s
                    x[i] += gain * y
                    for j in range(n):
                        P[i, j] -= gain * Ph[j]
            for i in range(n):
                xs[row, i] = x[i]
                for j in range(n):
                    Ps[row, i, j] = P[i, j]

    return loop


def numba_filter(model, z):
    n, m = model.H.T.shape
    loop, r = _numba_loop(n, m), np.diag(model.R).copy()

    def job():
        xs, Ps = np.empty((len(z), n)), np.empty((len(z), n, n))
        loop(model.F, model.H, model.Q, r, model.x0, model.P0, z, xs, Ps)
        return xs, Ps

    return job
