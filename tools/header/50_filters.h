/* == Filters ===================================================================================

   KALMITE_DEFINE(name, T, n, m) defines, for T = float or double, n states and m readings:

       name_model    F[n][n], H[m][n], Q[n][n], R[m][m]
       name_filter   x[n], P[n][n], and private members that must start as zeros

       name_predict(&kf, &model)         x = F x, P = F P F' + Q
       name_update(&kf, &model, z)       takes in z[m], of which NaN components are missing
       name_step(&kf, &model, z)         both
       name_update_one(&kf, z, h, r)     takes in one reading z of h[n] . x, with variance r

   KALMITE_DEFINE_CONTROLLED(name, T, n, m, k) adds B[n][k] to the model, for x = F x + B u:

       name_predict(&kf, &model, u)
       name_step(&kf, &model, z, u)

   Each returns a kalmite_status. The model, kf.x and kf.P may change between any two calls. */

#define KALMITE_DEFINE(name, T, n, m) KALMITE_DEFINE_FREE(name, T, n, m)
#define KALMITE_DEFINE_CONTROLLED(name, T, n, m, k) KALMITE_DEFINE_DRIVEN(name, T, n, m, k)

/* Going through the two macros above lets the name and the type be macros themselves. */
#define KALMITE_DEFINE_FREE(name, T, N, M) \
    typedef struct name##_model { \
        T F[N][N], H[M][N], Q[N][N], R[M][M]; \
    } name##_model; \
    KALMITE_DEFINE_COMMON(name, T, N, M) \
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
    } name##_filter; \
    KALMITE_INLINE kalmite_call_##T name##_call_(const name##_model *model, int predict, int m, \
                                                 const T *z) \
    { \
        kalmite_call_##T call = {N, m, 0, predict ? (const T *)model->F : NULL, \
                                 (const T *)model->Q, NULL, NULL, (const T *)model->H, \
                                 (const T *)model->R, z, NULL}; \
        return call; \
    } \
    KALMITE_APART kalmite_status name##_redo_(name##_filter *kf, kalmite_call_##T call) \
    { \
        T work[KALMITE_MAX(KALMITE_BELIEF(N) + KALMITE_WHITE(N, M) + KALMITE_CAREFUL_WORK(N, M), \
                           2 * (M) * ((M) + 1))]; \
        return kalmite_redo_##T(&call, work, kf->x, (T *)kf->P, kf->memory_, &kf->form_); \
    } \
    KALMITE_INLINE kalmite_status name##_run_(name##_filter *kf, kalmite_call_##T call) \
    { \
        if (kf->form_ == KALMITE_PLAIN) { \
            T work[KALMITE_QUICK_WORK(N, M)], white[KALMITE_WHITE(N, M)]; \
            if (kalmite_quick_##T(call, work, white, kf->x, (T *)kf->P, kf->memory_)) { \
                return KALMITE_OK; \
            } \
        } \
        return name##_redo_(kf, call); \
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
