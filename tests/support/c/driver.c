/* Makes the calls on kalmite.h that arrive on standard input, as doubles, and answers each.
   tests/support/c_driver.py has the layout. Compile with -DREAL, -DSTATES and -DCOMPONENTS. */
#include <kalmite.h>
#include <stdio.h>
#include <string.h>

KALMITE_DEFINE_CONTROLLED(track, REAL, STATES, COMPONENTS, 2)

enum { SET_X, SET_P, PREDICT, UPDATE, STEP, ONE, GATED, ONE_GATED, PREDICT_EXTENDED, UPDATE_EXTENDED };

static track_filter kf, before;
static track_gate gates[4], *gate;
static track_model model;
static REAL z[COMPONENTS], u[2], v[STATES], hx[COMPONENTS], P[STATES][STATES];

static int receive(void *array, size_t size)
{
    for (size_t i = 0; i < size / sizeof(REAL); i++) {
        double value;
        if (fread(&value, sizeof value, 1, stdin) != 1) {
            return 0;
        }
        ((REAL *)array)[i] = (REAL)value;
    }
    return 1;
}

static void send(double value) { fwrite(&value, sizeof value, 1, stdout); }

static kalmite_status call(int verb)
{
    switch (verb) {
    case SET_X: memcpy(kf.x, v, sizeof v); return KALMITE_OK;
    case SET_P: memcpy(kf.P, P, sizeof P); return KALMITE_OK;
    case PREDICT: return track_predict(&kf, &model, u);
    case UPDATE: return track_update(&kf, &model, z);
    case STEP: return track_step(&kf, &model, z, u);
    case ONE: return track_update_one(&kf, z[0], model.H[0], model.R[0][0]);
    case GATED: return track_update_gated(&kf, &model, z, gate);
    case ONE_GATED: return track_update_one_gated(&kf, z[0], model.H[0], model.R[0][0], gate);
    case PREDICT_EXTENDED: return track_predict_extended(&kf, &model, v);
    default: return track_update_extended(&kf, &model, z, hx, gate->limit != 0 ? gate : NULL);
    }
}

int main(void)
{
    REAL head[5];
    while (receive(head, sizeof head) && receive(&model, sizeof model) && receive(z, sizeof z) &&
           receive(u, sizeof u) && receive(v, sizeof v) && receive(hx, sizeof hx) &&
           receive(P, sizeof P)) {
        kalmite_status status = KALMITE_OK;
        gate = gates + (int)head[4];
        gate->limit = head[2];
        gate->patience = head[3];
        for (long i = 0; i < (long)head[1] && status == KALMITE_OK; i++) {
            memcpy(&before, &kf, sizeof kf);
            status = call((int)head[0]);
        }
        send(status);
        send(memcmp(&before, &kf, sizeof kf) == 0);
        send(kf.form_ == KALMITE_FACTORED);
        send((double)gate->distance);
        send((double)gate->rejections);
        for (int i = 0; i < STATES; i++) {
            send((double)kf.x[i]);
        }
        for (int i = 0; i < STATES * STATES; i++) {
            send((double)kf.P[i / STATES][i % STATES]);
        }
    }
    return 0;
}
