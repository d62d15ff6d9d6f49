/* Tilt from a gyro and an accelerometer, with a measured time step.

   The gyro is smooth, but its bias makes the angle drift. The accelerometer's angle never drifts,
   but it is noisy. The state is (angle, gyro bias), the gyro is the control, and the accelerometer
   gives the measurement. `tilt_sample` is the firmware; the rest stands in for the sensors.

       cc -Iinclude examples/tilt.c -lm -o tilt && ./tilt */
#include <kalmite.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

KALMITE_DEFINE_CONTROLLED(tilt, float, 2, 1, 1)

static const float angle_noise = 1e-5f; /* rad^2 / s, from the gyro's white noise */
static const float bias_noise = 1e-8f;  /* (rad/s)^2 / s, how fast its bias wanders */
static const float measurement_noise = 9e-4f; /* rad^2 */

/* Take in one sample: the rate in rad/s, two axes of acceleration, and the seconds since the last. */
static kalmite_status tilt_sample(tilt_filter *kf, float rate, float ay, float az, float dt)
{
    const tilt_model model = {
        .F = {{1, -dt}, {0, 1}},
        .H = {{1, 0}},
        .Q = {{angle_noise * dt, 0}, {0, bias_noise * dt}},
        .R = {{measurement_noise}},
        .B = {{dt}, {0}},
    };
    /* Away from 1 g the board is being shaken, and gravity's direction is unknown. */
    float angle = fabsf(hypotf(ay, az) - 1) < 0.2f ? atan2f(ay, az) : NAN;
    return tilt_step(kf, &model, &angle, &rate);
}

/* Uniform noise of deviation 1. */
static float noise(void)
{
    static uint32_t seed = 1;
    seed = seed * 1664525u + 1013904223u;
    return 3.4641f * ((float)seed / 4294967296.0f - 0.5f);
}

int main(void)
{
    const float bias = 0.05f, degrees = 57.29578f;
    const int samples = 6000;
    tilt_filter kf = {.x = {0, 0}, .P = {{1, 0}, {0, 0.01f}}};
    float time = 0, angle = 0, raw_squares = 0, filtered_squares = 0;
    for (int i = 0; i < samples; i++) {
        float dt = 0.01f + 0.002f * noise(), before = angle;
        time += dt;
        angle = 0.6f * sinf(time);
        float rate = (angle - before) / dt + bias + 0.03f * noise();
        float ay = sinf(angle) + 0.03f * noise(), az = cosf(angle) + 0.03f * noise();
        if (tilt_sample(&kf, rate, ay, az, dt) != KALMITE_OK) {
            return 1;
        }
        raw_squares += powf(atan2f(ay, az) - angle, 2);
        filtered_squares += powf(kf.x[0] - angle, 2);
    }
    printf("accelerometer error: %.2f degrees\n",
           (double)(degrees * sqrtf(raw_squares / (float)samples)));
    printf("filtered error: %.2f degrees\n",
           (double)(degrees * sqrtf(filtered_squares / (float)samples)));
    printf("gyro bias: %.3f rad/s, truly %.3f\n", (double)kf.x[1], (double)bias);
    return 0;
}
