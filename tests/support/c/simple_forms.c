/* Drives one of the simple forms. The input is its parameters and then its rows, as doubles in
   binary. The output is init's status, and then each row's status and state, likewise. */
#include <stdio.h>
#include <string.h>

#include <kalmite.h>

#define JOIN_(name, type) kalmite_##name##_##type
#define JOIN(name, type) JOIN_(name, type)
#define K(name) JOIN(name, REAL)

static double in[64];

static int get(int count) { return fread(in, sizeof *in, (size_t)count, stdin) == (size_t)count; }
static REAL at(int i) { return (REAL)in[i]; }
static void put_(double value) { fwrite(&value, sizeof value, 1, stdout); }
#define put(value) put_((double)(value))

static int refused(kalmite_status status)
{
    put(status);
    return status != KALMITE_OK;
}

static void scalar_kalman(void)
{
    static K(scalar_kalman) kf;
    if (!get(5) || refused(K(scalar_kalman_init)(&kf, at(0), at(1)))) return;
    kf.f = at(2), kf.h = at(3), kf.b = at(4);
    while (get(2)) put(K(scalar_kalman_step)(&kf, at(0), at(1))), put(kf.x), put(kf.P);
}

static void exponential(void)
{
    static K(exponential) kf;
    if (!get(4) || refused(K(exponential_init)(&kf, at(0)))) return;
    kf.f = at(1), kf.h = at(2), kf.b = at(3);
    while (get(2)) put(K(exponential_step)(&kf, at(0), at(1))), put(kf.x);
}

static void alpha_beta(void)
{
    static K(alpha_beta) kf;
    if (!get(3) || refused(K(alpha_beta_init)(&kf, at(0), at(1), at(2)))) return;
    while (get(2)) put(K(alpha_beta_step)(&kf, at(0), at(1))), put(kf.x), put(kf.v);
}

static void alpha_beta_gamma(void)
{
    static K(alpha_beta_gamma) kf;
    if (!get(4) || refused(K(alpha_beta_gamma_init)(&kf, at(0), at(1), at(2), at(3)))) return;
    while (get(2)) put(K(alpha_beta_gamma_step)(&kf, at(0), at(1))), put(kf.x), put(kf.v), put(kf.a);
}

/* Three states, two components and one control. */
static void steady(void)
{
    REAL numbers[27], work[5] = {0}, *x = numbers + 24;
    const K(steady) model = {3, 2, 1, numbers, numbers + 9, numbers + 15, numbers + 21};
    if (!get(27) || refused(KALMITE_OK)) return;
    for (int i = 0; i < 27; i++) numbers[i] = at(i);
    while (get(3)) {
        const REAL row[3] = {at(0), at(1), at(2)};
        put(K(steady_step)(&model, x, row, row + 2, work)), put(x[0]), put(x[1]), put(x[2]);
    }
}

static void exponential_fixed(void)
{
    static kalmite_exponential_fixed kf;
    if (!get(1) || refused(kalmite_exponential_init_fixed(&kf, KALMITE_Q15(in[0])))) return;
    while (get(1)) put(kalmite_exponential_step_fixed(&kf, (int16_t)in[0]));
}

static void alpha_beta_fixed(void)
{
    static kalmite_alpha_beta_fixed kf;
    if (!get(2)) return;
    if (refused(kalmite_alpha_beta_init_fixed(&kf, KALMITE_Q26(in[0]), KALMITE_Q26(in[1])))) return;
    while (get(1)) {
        put(kalmite_alpha_beta_step_fixed(&kf, in[0] == in[0] ? (int32_t)in[0] : KALMITE_FIXED_MISSING));
        put((double)kf.v / (double)KALMITE_FIXED_ONE);
    }
}

#define FORM(name) if (argc > 1 && !strcmp(argv[1], #name)) name()

int main(int argc, char **argv)
{
    FORM(scalar_kalman);
    FORM(exponential);
    FORM(alpha_beta);
    FORM(alpha_beta_gamma);
    FORM(steady);
    FORM(exponential_fixed);
    FORM(alpha_beta_fixed);
    return 0;
}
