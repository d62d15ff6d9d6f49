/* == Filters ===================================================================================

   KALMITE_DEFINE(name, T, n, m) defines, for T = float or double, n states and m components of z:

       name_model    F[n][n], H[m][n], Q[n][n], R[m][m]
       name_filter   x[n], P[n][n], and private members that must start as zeros

       name_predict(&kf, &model)         x = F x, P = F P F' + Q
       name_update(&kf, &model, z)       takes in z[m], of which NaN components are missing
       name_step(&kf, &model, z)         both
       name_update_one(&kf, z, h, r)     takes in one component z = h[n] . x, with variance r

   KALMITE_DEFINE_CONTROLLED(name, T, n, m, k) adds B[n][k] to the model, for x = F x + B u:

       name_predict(&kf, &model, u)
       name_step(&kf, &model, z, u)

   For an extended filter, put the Jacobians at kf.x in model.F and model.H, and pass the values of
   the functions there. The gate may be NULL.

       name_predict_extended(&kf, &model, fx)
       name_update_extended(&kf, &model, z, hx, &gate)

   A gate returns KALMITE_REJECTED for outliers, and recovers after a real jump. Give each sensor
   its own, starting as zeros.

       name_gate     limit        the largest y' S^-1 y to accept; 0 is the 99.9% point (m <= 16)
                     patience     how many to reject in a row before it gives way; 0 works that
                                  out, and INFINITY only ever rejects
                     distance     y' S^-1 y of the last measurement
                     rejections   how many measurements it has rejected

       name_update_gated(&kf, &model, z, &gate)
       name_update_one_gated(&kf, z, h, r, &gate)

   Each returns a kalmite_status. The model, kf.x and kf.P may change between any two calls. */

#define KALMITE_DEFINE(name, T, n, m) \
    KALMITE_BEGIN(name) KALMITE_DEFINE_FREE(name, T, n, m) KALMITE_END(name)
#define KALMITE_DEFINE_CONTROLLED(name, T, n, m, k) \
    KALMITE_BEGIN(name) KALMITE_DEFINE_DRIVEN(name, T, n, m, k) KALMITE_END(name)

/* Arduino declares every function of a sketch at its top, ahead of the types that it takes, unless
   the function is in a namespace. */
#if defined(ARDUINO) && defined(__cplusplus)
#define KALMITE_BEGIN(name) namespace name##_kalmite {
#define KALMITE_END(name) } using namespace name##_kalmite;
#else
#define KALMITE_BEGIN(name)
#define KALMITE_END(name)
#endif

/* Going through one more macro lets the name and the type be macros themselves. */
#define KALMITE_DEFINE_FREE(name, T, N, M) \
    typedef struct name##_model { \
        T F[N][N], H[M][N], Q[N][N], R[M][M]; \
    } name##_model; \
    KALMITE_DEFINE_COMMON(name, T, N, M) \
    KALMITE_DEFINE_GATED(name, T, N, M) \
    KALMITE_DEFINE_EXTENDED(name, T, N, M) \
    KALMITE_FUNCTION kalmite_status name##_predict(name##_filter *kf, const name##_model *model) \
    { \
        return name##_run_(kf, name##_call_(model, 1, 0, NULL)); \
    } \
    KALMITE_FUNCTION kalmite_status name##_step(name##_filter *kf, const name##_model *model, \
                                                const T *z) \
    { \
        return name##_run_(kf, name##_call_(model, 1, M, z)); \
    }

#define KALMITE_DEFINE_DRIVEN(name, T, N, M, K) \
    typedef struct name##_model { \
        T F[N][N], H[M][N], Q[N][N], R[M][M], B[N][K]; \
    } name##_model; \
    KALMITE_DEFINE_COMMON(name, T, N, M) \
    KALMITE_DEFINE_GATED(name, T, N, M) \
    KALMITE_DEFINE_EXTENDED(name, T, N, M) \
    KALMITE_INLINE kalmite_status name##_drive_(name##_filter *kf, const name##_model *model, \
                                                int m, const T *z, const T *u) \
    { \
        kalmite_call_##T call = name##_call_(model, 1, m, z); \
        call.controls = K; \
        call.B = (const T *)model->B; \
        call.u = u; \
        return name##_run_(kf, call); \
    } \
    KALMITE_FUNCTION kalmite_status name##_predict(name##_filter *kf, const name##_model *model, \
                                                   const T *u) \
    { \
        return name##_drive_(kf, model, 0, NULL, u); \
    } \
    KALMITE_FUNCTION kalmite_status name##_step(name##_filter *kf, const name##_model *model, \
                                                const T *z, const T *u) \
    { \
        return name##_drive_(kf, model, M, z, u); \
    }

#define KALMITE_DEFINE_COMMON(name, T, N, M) \
    typedef struct name##_filter { \
        T x[N], P[N][N]; \
        T memory_[KALMITE_MEMORY(N)]; \
        int form_; \
        int ungated_, stamp_, reads_[N]; /* which sensors were taken, for the gates */ \
    } name##_filter; \
    KALMITE_INLINE kalmite_call_##T name##_call_(const name##_model *model, int predict, int m, \
                                                 const T *z) \
    { \
        kalmite_call_##T call = {N, m, 0, predict ? (const T *)model->F : NULL, \
                                 (const T *)model->Q, NULL, NULL, (const T *)model->H, \
                                 (const T *)model->R, z, NULL}; \
        return call; \
    } \
    KALMITE_APART int name##_is_noise_(const T *R, const T *z) \
    { \
        T work[2 * (M) * ((M) + 1)]; \
        return kalmite_is_noise_##T(M, R, z, work); \
    } \
    KALMITE_APART kalmite_status name##_redo_(name##_filter *kf, const kalmite_call_##T *call) \
    { \
        T work[KALMITE_BELIEF(N) + KALMITE_UD_WORK(N, M)]; \
        if (!kalmite_is_valid_##T(call)) { \
            return KALMITE_BAD_MODEL; \
        } \
        const kalmite_status status = kalmite_try_ud_##T(call, work, (T *)kf, &kf->form_); \
        if (status == KALMITE_OK && call->m > 0) { \
            kf->ungated_ = call->distance == NULL; \
        } \
        return status; \
    } \
    KALMITE_INLINE kalmite_status name##_run_(name##_filter *kf, kalmite_call_##T call) \
    { \
        const T *R = call.R, *z = call.z; \
        const int mixed = kalmite_needs_whitening_##T(&call); \
        T white[KALMITE_WHITE(N, M)]; \
        if (mixed) { \
            kalmite_whiten_##T(&call, white); \
        } \
        if (kf->form_ == KALMITE_PLAIN) { \
            KALMITE_WORK(T, work, N, M); \
            T spare[2 * (N)], *carries = KALMITE_IS_NARROW(T) ? spare : NULL; \
            if (kalmite_try_joseph_##T(&call, work, kf->x, (T *)kf->P, kf->memory_, carries)) { \
                if (call.m > 0) { \
                    kf->ungated_ = call.distance == NULL; \
                } \
                return KALMITE_OK; \
            } \
        } \
        if (mixed && !name##_is_noise_(R, z)) { \
            return KALMITE_BAD_MODEL; \
        } \
        /* Only a copy may leave, or the compiler loses sight of the numbers. */ \
        const kalmite_call_##T copy = call; \
        return name##_redo_(kf, &copy); \
    } \
    KALMITE_FUNCTION kalmite_status name##_update(name##_filter *kf, const name##_model *model, \
                                                  const T *z) \
    { \
        return name##_run_(kf, name##_call_(model, 0, M, z)); \
    } \
    KALMITE_FUNCTION kalmite_status name##_update_one(name##_filter *kf, T z, const T *h, T r) \
    { \
        kalmite_call_##T call = {N, 1, 0, NULL, NULL, NULL, NULL, h, &r, &z, NULL}; \
        return name##_run_(kf, call); \
    }

#define KALMITE_GATE_WORK(n, m) \
    (2 * (n) * ((n) + 1) + KALMITE_WHITE(n, m) + KALMITE_BELIEF(n) + KALMITE_UD_WORK(n, m))

#define KALMITE_DEFINE_GATED(name, T, N, M) \
    typedef struct name##_gate { \
        T limit, distance; \
        unsigned long rejections; \
        T patience; \
        int running_; \
        T runs_[M][KALMITE_RUN_SHIFT + 2 * (N)]; \
    } name##_gate; \
    KALMITE_APART kalmite_status name##_judge_(name##_filter *kf, const kalmite_call_##T *call, \
                                               T limit, name##_gate *gate) \
    { \
        T work[KALMITE_GATE_WORK(N, M)]; \
        if (!(gate->patience >= 0)) { \
            return KALMITE_BAD_INPUT; \
        } \
        gate->running_ = 1; \
        if (!kalmite_is_finite_##T(1, &gate->distance) || \
            !kalmite_gives_way_##T(*call, limit, gate->patience, kf->reads_, kf->ungated_, \
                                   (T *)gate->runs_, work, (T *)kf, &kf->form_)) { \
            gate->rejections++; \
            return KALMITE_REJECTED; \
        } \
        kf->ungated_ = 0; \
        return KALMITE_OK; \
    } \
    KALMITE_APART void name##_note_passes_(const kalmite_call_##T *call, T limit, \
                                           name##_gate *gate) \
    { \
        const int poor = kalmite_is_poor_##T(call->m, call->z, gate->distance); \
        gate->running_ = 0; \
        for (int i = 0; i < (M); i++) { \
            T *run = gate->runs_[i]; \
            if (i < call->m && KALMITE_IS_PRESENT(call->z[i]) && run[KALMITE_RUN_LENGTH] > 0) { \
                kalmite_note_pass_##T(N, call->H + i * (N), call->R[i * call->m + i], poor, \
                                      limit, gate->patience, run); \
            } \
            gate->running_ |= run[KALMITE_RUN_LENGTH] > 0; \
        } \
    } \
    KALMITE_INLINE kalmite_status name##_guard_(name##_filter *kf, kalmite_call_##T call, \
                                                name##_gate *gate) \
    { \
        const T limit = kalmite_gate_limit_##T(gate->limit, call.m, call.z); \
        T distance = limit; \
        if (!(limit >= 0)) { \
            return KALMITE_BAD_INPUT; \
        } \
        call.distance = &distance; \
        kalmite_status status = name##_run_(kf, call); \
        if (status != KALMITE_OK && status != KALMITE_REJECTED) { \
            return status; \
        } \
        gate->distance = distance; \
        if (status == KALMITE_REJECTED) { \
            const kalmite_call_##T copy = call; \
            if ((status = name##_judge_(kf, &copy, limit, gate)) != KALMITE_OK) { \
                return status; \
            } \
        } else if (gate->running_) { \
            const kalmite_call_##T copy = call; \
            name##_note_passes_(&copy, limit, gate); \
        } \
        kf->stamp_ = kalmite_next_stamp_##T(kf->stamp_); \
        if ((N) <= 12 && call.m <= 12) { \
            kalmite_note_reads_flat_##T(N, call.m, call.H, call.z, kf->stamp_, kf->reads_); \
        } else { \
            kalmite_note_reads_##T(N, call.m, call.H, call.z, kf->stamp_, kf->reads_); \
        } \
        return KALMITE_OK; \
    } \
    KALMITE_FUNCTION kalmite_status name##_update_gated( \
        name##_filter *kf, const name##_model *model, const T *z, name##_gate *gate) \
    { \
        return name##_guard_(kf, name##_call_(model, 0, M, z), gate); \
    } \
    KALMITE_FUNCTION kalmite_status name##_update_one_gated(name##_filter *kf, T z, const T *h, \
                                                            T r, name##_gate *gate) \
    { \
        kalmite_call_##T call = {N, 1, 0, NULL, NULL, NULL, NULL, h, &r, &z, NULL}; \
        return name##_guard_(kf, call, gate); \
    }

#define KALMITE_DEFINE_EXTENDED(name, T, N, M) \
    KALMITE_FUNCTION kalmite_status name##_predict_extended( \
        name##_filter *kf, const name##_model *model, const T *fx) \
    { \
        T next[N], carries[N], *kept = kf->memory_ + KALMITE_BEFORE_CARRIES(N); \
        const int carried = KALMITE_IS_NARROW(T) ? (N) : 0; \
        kalmite_copy_sized_##T(carried, kept, carries); \
        kalmite_copy_sized_##T(N, fx, next); \
        if (!kalmite_is_finite_sized_##T(N, next)) { \
            return KALMITE_BAD_INPUT; \
        } \
        kalmite_status status = name##_run_(kf, name##_call_(model, 1, 0, NULL)); \
        if (status == KALMITE_OK) { \
            kalmite_copy_sized_##T(N, next, kf->x); \
            kalmite_copy_sized_##T(carried, carries, kept); /* not those of F x */ \
        } \
        return status; \
    } \
    KALMITE_FUNCTION kalmite_status name##_update_extended( \
        name##_filter *kf, const name##_model *model, const T *z, const T *hx, name##_gate *gate) \
    { \
        T linear[M]; \
        kalmite_status status = \
            kalmite_as_linear_##T(N, M, (const T *)model->H, z, hx, kf->x, linear); \
        if (status != KALMITE_OK) { \
            return status; \
        } \
        return gate ? name##_update_gated(kf, model, linear, gate) \
                    : name##_update(kf, model, linear); \
    }
