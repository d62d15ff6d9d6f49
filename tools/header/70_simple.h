/* == The simple forms ==========================================================================

   Filters that are a few lines of arithmetic. T is float or double:

       kalmite_scalar_kalman_T      init(&kf, q, r)                     step(&kf, z, u)
       kalmite_exponential_T        init(&kf, gain)                     step(&kf, z, u)
       kalmite_alpha_beta_T         init(&kf, alpha, beta, dt)          step(&kf, z, u)
       kalmite_alpha_beta_gamma_T   init(&kf, alpha, beta, gamma, dt)   step(&kf, z, u)
       kalmite_steady_T             a constant gain, for any n          step(&model, x, z, u, work)

   as in kalmite_alpha_beta_init_float. init refuses unstable gains with KALMITE_BAD_MODEL. The
   estimate is kf.x. A filter starts from its first measurement, unless you write its state and set
   kf.started. z is NaN where missing, and u is 0 for no control. */

/* Why a step's result is not finite. */
KALMITE_SHARED kalmite_status kalmite_fault_real(int m, const real *z, int controls, const real *u)
{
    for (int i = 0; i < m; i++) {
        if (KALMITE_IS_PRESENT(z[i]) && !kalmite_is_finite_real(1, z + i)) {
            return KALMITE_BAD_READING;
        }
    }
    return kalmite_is_finite_real(controls, u) ? KALMITE_OVERFLOW : KALMITE_BAD_INPUT;
}

/* The same for one z and one u, by value so that a step keeps them in registers. */
KALMITE_APART kalmite_status kalmite_scalar_fault_real(real z, real u)
{
    return kalmite_fault_real(1, &z, 1, &u);
}

/* Start x from the measurement z = h x, if there is one. */
KALMITE_SHARED kalmite_status kalmite_start_from_real(real h, real z, real u, real *x, int *started)
{
    const real given[2] = {KALMITE_IS_PRESENT(z) ? z / h : 0, u};
    if (!kalmite_is_finite_real(2, given)) {
        return kalmite_scalar_fault_real(z, u);
    }
    if (KALMITE_IS_PRESENT(z)) {
        *x = given[0];
        *started = 1;
    }
    return KALMITE_OK;
}

/* Store n carries, if the type has any. */
KALMITE_INLINE void kalmite_keep_carries_real(int n, const real *carries, real *kept)
{
    if (KALMITE_IS_NARROW(real)) {
        kalmite_copy_flat_real(n, carries, kept);
    }
}

/* The next x: f x + offset, corrected by gain (z - h x). An x that fades fast needs no carry. */
KALMITE_INLINE real kalmite_scalar_step_real(real f, real offset, real gain, real h, real z, real x,
    real *carry)
{
    if (KALMITE_IS_NARROW(real)) {
        real change = kalmite_carried_real(x, *carry) + (f - 1) * x + offset, pole = f;
        if (KALMITE_IS_PRESENT(z)) {
            change += gain * (kalmite_rounded_real(z - h * x) - h * change);
            pole -= f * gain * h;
        }
        if (KALMITE_LIKELY(kalmite_persists_real(pole))) {
            return kalmite_add_change_real(x, change, carry);
        }
    }
    *carry = 0;
    return kalmite_blend_real(gain, h, f * x + offset, z);
}

/* The Kalman filter of x = f x + b u + noise of variance q, read as z = h x + noise of variance r.
   init sets f, h and b to 1. Any member may change between steps. */
typedef struct {
    real x, P, q, r, f, h, b;
    int started;
    real carry_;
} kalmite_scalar_kalman_real;

KALMITE_FUNCTION kalmite_status kalmite_scalar_kalman_init_real(kalmite_scalar_kalman_real *kf,
    real q, real r)
{
    const kalmite_scalar_kalman_real fresh = {0, 0, q, r, 1, 1, 1, 0, 0};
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
    real next[2] = {kf->x, kf->P}, gain = 0, carry = kf->carry_;
    if (!(kf->q >= 0 && r >= 0)) {
        return KALMITE_BAD_MODEL;
    }
    if (!kf->started) {
        const kalmite_status status = kalmite_start_from_real(h, z, u, &kf->x, &kf->started);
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
    if (KALMITE_IS_NARROW(real)) {
        next[0] = kalmite_scalar_step_real(kf->f, kf->b * u, gain, h, z, kf->x, &carry);
    }
    if (!kalmite_is_finite_flat_real(2, next)) {
        return kalmite_scalar_fault_real(z, u);
    }
    kalmite_keep_carries_real(1, &carry, &kf->carry_);
    kf->x = next[0];
    kf->P = next[1];
    return KALMITE_OK;
}

/* x = f x + b u, then x += gain (z - h x). init sets f, h and b to 1, and takes a gain from 0,
   which is dead reckoning, through 1, which passes z through, to less than 2. */
typedef struct {
    real x, gain, f, h, b;
    int started;
    real carry_;
} kalmite_exponential_real;

KALMITE_FUNCTION kalmite_status kalmite_exponential_init_real(kalmite_exponential_real *kf,
    real gain)
{
    const kalmite_exponential_real fresh = {0, gain, 1, 1, 1, 0, 0};
    if (!(gain >= 0 && gain < 2)) {
        return KALMITE_BAD_MODEL;
    }
    *kf = fresh;
    return KALMITE_OK;
}

KALMITE_FUNCTION kalmite_status kalmite_exponential_step_real(kalmite_exponential_real *kf,
    real z, real u)
{
    real carry = kf->carry_;
    if (!kf->started) {
        return kalmite_start_from_real(kf->h, z, u, &kf->x, &kf->started);
    }
    const real x = kalmite_scalar_step_real(kf->f, kf->b * u, kf->gain, kf->h, z, kf->x, &carry);
    if (!kalmite_is_finite_flat_real(1, &x)) {
        return kalmite_scalar_fault_real(z, u);
    }
    kf->x = x;
    kalmite_keep_carries_real(1, &carry, &kf->carry_);
    return KALMITE_OK;
}

/* Step a copy of a tracker's n states. If it is still finite, keep its carries and say so. */
KALMITE_INLINE int kalmite_tracker_step_real(int n, real dt, const real *gain, real z, real u,
    real *x, real *kept)
{
    real change[3] = {0, x[1], x[2]}, carries[3], *next = x;
    if (KALMITE_IS_NARROW(real)) {
        next = change;
        change[0] = kalmite_carried_real(x[0], kept[0]);
        kalmite_kinematic_predict_real(n, dt, change);
        change[1] = kalmite_carried_real(x[1], kept[1]);
        if (n == 3) {
            change[1] += dt * x[2];
            change[2] = kalmite_carried_real(x[2], kept[2]);
        }
    } else {
        kalmite_kinematic_predict_real(n, dt, x);
    }
    if (u != 0) {
        const real held[3] = {dt * dt * dt / 6, dt * dt / 2, dt};
        kalmite_gain_update_flat_real(n, held + 3 - n, u, next);
    }
    if (KALMITE_IS_PRESENT(z)) {
        const real shifted = KALMITE_IS_NARROW(real) ? kalmite_rounded_real(z - x[0]) : z;
        kalmite_gain_update_flat_real(n, gain, shifted - next[0], next);
    }
    if (KALMITE_IS_NARROW(real)) {
        KALMITE_UNROLL for (int i = 0; i < n; i++) {
            x[i] = kalmite_add_change_real(x[i], change[i], carries + i);
        }
    }
    if (!kalmite_is_finite_flat_real(n, x)) {
        return 0;
    }
    kalmite_keep_carries_real(n, carries, kept);
    return 1;
}

/* A position and a velocity. u is a known acceleration.
   Stable for 0 < alpha < 2 and 0 < beta < 4 - 2 alpha. */
typedef struct {
    real x, v, dt, gain[2];
    int started;
    real carries_[2];
} kalmite_alpha_beta_real;

KALMITE_FUNCTION kalmite_status kalmite_alpha_beta_init_real(kalmite_alpha_beta_real *kf,
    real alpha, real beta, real dt)
{
    const kalmite_alpha_beta_real fresh = {0, 0, dt, {alpha, dt > 0 ? beta / dt : 0}, 0, {0}};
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
        return kalmite_start_from_real(1, z, u, &kf->x, &kf->started);
    }
    if (!kalmite_tracker_step_real(2, kf->dt, kf->gain, z, u, next, kf->carries_)) {
        return kalmite_scalar_fault_real(z, u);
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
    real carries_[3];
} kalmite_alpha_beta_gamma_real;

KALMITE_FUNCTION kalmite_status
kalmite_alpha_beta_gamma_init_real(kalmite_alpha_beta_gamma_real *kf,
    real alpha, real beta, real gamma, real dt)
{
    const real rate = dt > 0 ? 1 / dt : 0, second = beta * rate, third = gamma * rate * rate;
    const kalmite_alpha_beta_gamma_real fresh = {0, 0, 0, dt, {alpha, second, third}, 0, {0}};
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
        return kalmite_start_from_real(1, z, u, &kf->x, &kf->started);
    }
    if (!kalmite_tracker_step_real(3, kf->dt, kf->gain, z, u, next, kf->carries_)) {
        return kalmite_scalar_fault_real(z, u);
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

/* The part of F x that state i takes over from x as it is. */
KALMITE_INLINE real kalmite_nominal_real(int n, const real *F, const real *x, int i)
{
    return kalmite_persists_real(F[i * n + i]) ? x[i] : 0;
}

/* x = F x + B u, then x += K (z - H x). work holds n + m numbers. In float it carries rounding
   errors from step to step, so give each filter its own, starting as zeros. */
KALMITE_FUNCTION kalmite_status kalmite_steady_step_real(const kalmite_steady_real *model, real *x,
    const real *z, const real *u, real *work)
{
    const int n = model->n, m = model->m;
    const real *F = model->F;
    real *next = work, *y = work + n; /* in float, `next` is measured from the nominal state */
    if (KALMITE_IS_NARROW(real)) {
        const real *volatile carries = work; /* hidden from the optimiser: they may be unset */
        for (int i = 0; i < n; i++) {
            const real nominal = kalmite_nominal_real(n, F, x, i), own = nominal != 0 ? 1 : 0;
            real drift = 0;
            for (int j = 0; j < n; j++) {
                drift += (i == j ? F[i * n + j] - own : F[i * n + j]) * x[j];
            }
            next[i] = kalmite_rounded_real(drift) + kalmite_carried_real(nominal, carries[i]);
        }
    } else {
        kalmite_transform_real(n, n, F, x, next);
    }
    if (model->controls > 0) {
        kalmite_control_real(n, model->controls, model->B, u, next);
    }
    for (int i = 0; i < m; i++) {
        const real *h = model->H + i * n;
        real rest = z[i];
        for (int j = 0; KALMITE_IS_NARROW(real) && j < n; j++) {
            rest = kalmite_rounded_real(rest - h[j] * kalmite_nominal_real(n, F, x, j));
        }
        y[i] = KALMITE_IS_PRESENT(z[i]) ? rest - kalmite_inner_real(n, h, next, 0) : 0;
    }
    kalmite_control_real(n, m, model->K, y, next);
    if (!KALMITE_IS_NARROW(real)) {
        if (!kalmite_is_finite_real(n, next)) {
            return kalmite_fault_real(m, z, model->controls, u);
        }
        kalmite_copy_real(n, next, x);
        return KALMITE_OK;
    }
    for (int i = 0; i < n; i++) {
        const real sum = kalmite_nominal_real(n, F, x, i) + next[i];
        if (!kalmite_is_finite_flat_real(1, &sum)) {
            return kalmite_fault_real(m, z, model->controls, u);
        }
    }
    for (int i = 0; i < n; i++) {
        x[i] = kalmite_add_change_real(kalmite_nominal_real(n, F, x, i), next[i], next + i);
    }
    return KALMITE_OK;
}
