/* Filter the yearly flows of the Nile with a local level model.

       cc -Iinclude examples/nile.c -o nile && ./nile examples/nile.csv

   The file has the heading "year,flow", then rising years. A year with no flow is a gap. */
#include <kalmite.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

KALMITE_DEFINE(level, double, 1, 1)

static const level_model model = {.F = {{1}}, .H = {{1}}, .Q = {{1469.1}}, .R = {{15099}}};

/* Whether a line is a whole "year,flow". An empty flow is NaN, a missing measurement. */
static int parse(const char *line, int *year, double *flow)
{
    int comma = 0, end = 0;
    *flow = (double)NAN;
    if (sscanf(line, "%4d , %n%lf %n", year, &comma, flow, &end) < 1 || !comma) {
        return 0;
    }
    return line[end ? end : comma] == '\0';
}

static int stop(const char *path, int number, const char *why)
{
    fprintf(stderr, "%s, line %d: %s\n", path, number, why);
    return 1;
}

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : "examples/nile.csv";
    FILE *file = fopen(path, "r");
    char line[256];
    int number = 1, year, last = 0;
    double flow;
    level_filter kf = {.x = {0}, .P = {{1e30}}}; /* nothing is known before the first measurement */
    if (!file) {
        perror(path);
        return 1;
    }
    if (!fgets(line, sizeof line, file) || !strstr(line, "year,flow")) {
        return stop(path, number, "expected the heading year,flow");
    }
    while (number++, fgets(line, sizeof line, file)) {
        if (line[strspn(line, ", \t\r\n")] == '\0') {
            continue;
        }
        if (!parse(line, &year, &flow)) {
            return stop(path, number, "expected a year and a flow, such as 1871,1120.5");
        }
        if (year <= last) {
            return stop(path, number, "the years must rise");
        }
        while (last && ++last < year) {
            level_predict(&kf, &model);
        }
        if (level_step(&kf, &model, &flow) != KALMITE_OK) {
            return stop(path, number, "the flow is out of range");
        }
        last = year;
    }
    fclose(file);
    if (kf.P[0][0] >= 1e30) {
        return stop(path, number, "the file ends before any flow");
    }
    printf("level in %d: %.2f, variance %.2f\n", last, kf.x[0], kf.P[0][0]);
    return 0;
}
