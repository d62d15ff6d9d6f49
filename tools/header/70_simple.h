/* == The simple forms ==========================================================================

   Filters that are a few lines of arithmetic. T is float or double:

       kalmite_scalar_kalman_T      init(&kf, q, r)                     step(&kf, z, u)
       kalmite_exponential_T        init(&kf, gain)                     step(&kf, z, u)
       kalmite_alpha_beta_T         init(&kf, alpha, beta, dt)          step(&kf, z, u)
       kalmite_alpha_beta_gamma_T   init(&kf, alpha, beta, gamma, dt)   step(&kf, z, u)
       kalmite_steady_T             a constant gain, for any n          step(&model, x, z, u, work)

   as in kalmite_alpha_beta_init_float. init refuses unstable gains with KALMITE_BAD_MODEL. The
   estimate is kf.x. A filter starts from its first reading, unless you write its state and set
   kf.started. z is NaN where missing, and u is 0 for no control. */

/* Why a step's result is not finite. */
KALMITE_SHARED kalmite_status kalmite_fault_real(int m, const real *z, int controls, const real *u)
{
    for (int i = 0; i < m; i++) {
        if (KALMITE_IS_READ(z[i]) && !kalmite_is_finite_real(1, z + i)) {
            return KALMITE_BAD_READING;
        }
    }
    return kalmite_is_finite_real(controls, u) ? KALMITE_OVERFLOW : KALMITE_BAD_INPUT;
}

/* Start x from the reading z = h x, if there is one. */
KALMITE_SHARED kalmite_status kalmite_begin_real(real h, real z, real u, real *x, int *started)
{
    const real given[2] = {KALMITE_IS_READ(z) ? z / h : 0, u};
    if (!kalmite_is_finite_real(2, given)) {
        return kalmite_fault_real(1, &z, 1, &u);
    }
    if (KALMITE_IS_READ(z)) {
        *x = given[0];
        *started = 1;
    }
    return KALMITE_OK;
}

/* The Kalman filter of x = f x + b u + noise of variance q, read as z = h x + noise of variance r.
   init sets f, h and b to 1. Any member may change between steps. */
typedef struct {
    real x, P, q, r, f, h, b;
    int started;
} kalmite_scalar_kalman_real;

KALMITE_FUNCTION kalmite_status kalmite_scalar_kalman_init_real(kalmite_scalar_kalman_real *kf,
    real q, real r)
{
    const kalmite_scalar_kalman_real fresh = {0, 0, q, r, 1, 1, 1, 0};
    if (!(q >= 0 && r >= 0 && 0 * (q + r) == 0)) {
        return KALMITE_BAD_MODEL;
    }
    *kf = fresh;
    return KALMITE_OK;
}

KALMITE_FUNCTION kalmite_status kalmite_scalar_kalman_step_real(kalmite_scalar_kalman_real *kf,
    real z, real u)
{
    const real h = kf->h, r = kf->r;
    real next[2] = {kf->x, kf->P}, gain;
    if (!(kf->q >= 0 && r >= 0)) {
        return KALMITE_BAD_MODEL;
    }
    if (!kf->started) {
        const kalmite_status status = kalmite_begin_real(h, z, u, &kf->x, &kf->started);
        kf->P = kf->started ? r / h / h : kf->P;
        return status;
    }
    if (!(kf->P >= 0)) {
        return KALMITE_BAD_STATE;
    }
    kalmite_scalar_predict_real(kf->f, kf->q, kf->b * u, next, next + 1);
    if (r > 0 || h * next[1] != 0 || !kalmite_is_finite_flat_real(1, &z)) {
        kalmite_scalar_update_real(h, r, z, next, next + 1, &gain);
    } else if (kalmite_denies_real(z, h * next[0])) {
        return KALMITE_CONTRADICTION;
    }
    if (!kalmite_is_finite_flat_real(2, next)) {
        return kalmite_fault_real(1, &z, 1, &u);
    }
    kf->x = next[0];
    kf->P = next[1];
    return KALMITE_OK;
}

/* x = f x + b u, then x += gain (z - h x). init sets f, h and b to 1, and takes a gain from 0,
   which is dead reckoning, through 1, which passes readings through, to less than 2. */
typedef struct {
    real x, gain, f, h, b;
    int started;
} kalmite_exponential_real;

KALMITE_FUNCTION kalmite_status kalmite_exponential_init_real(kalmite_exponential_real *kf,
    real gain)
{
    const kalmite_exponential_real fresh = {0, gain, 1, 1, 1, 0};
    if (!(gain >= 0 && gain < 2)) {
        return KALMITE_BAD_MODEL;
    }
    *kf = fresh;
    return KALMITE_OK;
}

KALMITE_FUNCTION kalmite_status kalmite_exponential_step_real(kalmite_exponential_real *kf,
    real z, real u)
{
    real x = kf->f * kf->x + kf->b * u;
    if (!kf->started) {
        return kalmite_begin_real(kf->h, z, u, &kf->x, &kf->started);
    }
    x = kalmite_blend_real(kf->gain, kf->h, x, z);
    if (!kalmite_is_finite_flat_real(1, &x)) {
        return kalmite_fault_real(1, &z, 1, &u);
    }
    kf->x = x;
    return KALMITE_OK;
}

/* Step a copy of a tracker's n states, and return whether it is still finite. */
KALMITE_INLINE int kalmite_track_real(int n, real dt, const real *gain, real z, real u, real *x)
{
    kalmite_coast_real(n, dt, x);
    if (u != 0) {
        const real held[3] = {dt * dt * dt / 6, dt * dt / 2, dt};
        kalmite_correct_flat_real(n, held + 3 - n, u, x);
    }
    kalmite_correct_flat_real(n, gain, kalmite_innovation_real(z, x[0]), x);
    return kalmite_is_finite_flat_real(n, x);
}

/* A position and a velocity. u is a known acceleration.
   Stable for 0 < alpha < 2 and 0 < beta < 4 - 2 alpha. */
typedef struct {
    real x, v, dt, gain[2];
    int started;
} kalmite_alpha_beta_real;

KALMITE_FUNCTION kalmite_status kalmite_alpha_beta_init_real(kalmite_alpha_beta_real *kf,
    real alpha, real beta, real dt)
{
    const kalmite_alpha_beta_real fresh = {0, 0, dt, {alpha, dt > 0 ? beta / dt : 0}, 0};
    if (!(alpha > 0 && fresh.gain[1] > 0 && beta < 4 - 2 * alpha &&
          kalmite_is_finite_real(2, fresh.gain))) {
        return KALMITE_BAD_MODEL;
    }
    *kf = fresh;
    return KALMITE_OK;
}

KALMITE_FUNCTION kalmite_status kalmite_alpha_beta_step_real(kalmite_alpha_beta_real *kf,
    real z, real u)
{
    real next[3] = {kf->x, kf->v, 0};
    if (!kf->started) {
        return kalmite_begin_real(1, z, u, &kf->x, &kf->started);
    }
    if (!kalmite_track_real(2, kf->dt, kf->gain, z, u, next)) {
        return kalmite_fault_real(1, &z, 1, &u);
    }
    kf->x = next[0];
    kf->v = next[1];
    return KALMITE_OK;
}

/* A position, a velocity and an acceleration, whose gain is gamma / dt^2. u is a known jerk.
   Stable if alpha and beta are, and 0 < gamma < 2 alpha beta / (2 - alpha). */
typedef struct {
    real x, v, a, dt, gain[3];
    int started;
} kalmite_alpha_beta_gamma_real;

KALMITE_FUNCTION kalmite_status
kalmite_alpha_beta_gamma_init_real(kalmite_alpha_beta_gamma_real *kf,
    real alpha, real beta, real gamma, real dt)
{
    const real rate = dt > 0 ? 1 / dt : 0, second = beta * rate, third = gamma * rate * rate;
    const kalmite_alpha_beta_gamma_real fresh = {0, 0, 0, dt, {alpha, second, third}, 0};
    if (!(alpha > 0 && second > 0 && third > 0 && beta < 4 - 2 * alpha &&
          gamma * (2 - alpha) < 2 * alpha * beta && kalmite_is_finite_real(3, fresh.gain))) {
        return KALMITE_BAD_MODEL;
    }
    *kf = fresh;
    return KALMITE_OK;
}

KALMITE_FUNCTION kalmite_status
kalmite_alpha_beta_gamma_step_real(kalmite_alpha_beta_gamma_real *kf,
    real z, real u)
{
    real next[3] = {kf->x, kf->v, kf->a};
    if (!kf->started) {
        return kalmite_begin_real(1, z, u, &kf->x, &kf->started);
    }
    if (!kalmite_track_real(3, kf->dt, kf->gain, z, u, next)) {
        return kalmite_fault_real(1, &z, 1, &u);
    }
    kf->x = next[0];
    kf->v = next[1];
    kf->a = next[2];
    return KALMITE_OK;
}

/* A model and its constant gain: F is n by n, H is m by n, K is n by m and B is n by `controls`,
   each stored row after row. With no controls, B and u may be NULL. */
typedef struct {
    int n, m, controls;
    const real *F, *H, *K, *B;
} kalmite_steady_real;

/* x = F x + B u, then x += K (z - H x). work holds n + m numbers. */
KALMITE_FUNCTION kalmite_status kalmite_steady_step_real(const kalmite_steady_real *model, real *x,
    const real *z, const real *u, real *work)
{
    const int n = model->n, m = model->m;
    real *next = work, *y = work + n;
    kalmite_transform_real(n, n, model->F, x, next);
    if (model->controls > 0) {
        kalmite_control_real(n, model->controls, model->B, u, next);
    }
    for (int i = 0; i < m; i++) {
        y[i] = kalmite_innovation_real(z[i], kalmite_inner_real(n, model->H + i * n, next, 0));
    }
    kalmite_control_real(n, m, model->K, y, next);
    if (!kalmite_is_finite_real(n, next)) {
        return kalmite_fault_real(m, z, model->controls, u);
    }
    kalmite_copy_real(n, next, x);
    return KALMITE_OK;
}
