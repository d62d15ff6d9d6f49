/* Filter the yearly flows of the Nile with a local level model.

       cc -Iinclude examples/nile.c -o nile && ./nile examples/nile.csv */
#include <kalmite.h>
#include <stdio.h>

KALMITE_DEFINE(level, double, 1, 1)

static const level_model model = {.F = {{1}}, .H = {{1}}, .Q = {{1469.1}}, .R = {{15099}}};

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : "examples/nile.csv";
    FILE *file = fopen(path, "r");
    int year;
    double flow;
    if (!file || fscanf(file, "year,flow %d,%lf", &year, &flow) != 2) {
        fprintf(stderr, "cannot read years and flows from %s\n", path);
        return 1;
    }

    /* With nothing known before it, the first reading is the estimate. */
    level_filter kf = {.x = {flow}, .P = {{model.R[0][0]}}};
    kalmite_status status = KALMITE_OK;
    while (status == KALMITE_OK && fscanf(file, "%d,%lf", &year, &flow) == 2) {
        status = level_step(&kf, &model, &flow);
    }
    fclose(file);
    if (status != KALMITE_OK) {
        fprintf(stderr, "the step for %d failed with status %d\n", year, (int)status);
        return 1;
    }
    printf("level in %d: %.2f, variance %.2f\n", year, kf.x[0], kf.P[0][0]);
    return 0;
}
