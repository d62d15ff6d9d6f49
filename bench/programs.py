"""One model as a small program for each C library, with the entry points that cortex.py calls."""

import numpy as np

import kalmite as km

EIGEN = "-I/usr/include/eigen3"

_ENTRIES = """
static track_filter kf;
void setup(void) {{ {setup} }}
int step(const {real} *z) {{ return (int){step}; }}
const {real} *state(void) {{ return kf.x; }}
"""


def braces(values, real):
    """An array as a C initializer."""
    if np.ndim(values):
        return "{" + ", ".join(braces(row, real) for row in values) + "}"
    return f"{float(np.float32(values))!r}f" if real == "float" else repr(float(values))


def header(model, real="float"):
    """kalmite.h with a `static const` model that has no B and starts from zeros."""
    m, n = model.H.shape
    matrices = ", ".join(braces(getattr(model, letter), real) for letter in "FHQR")
    setup = f"for (int i = 0; i < {n}; i++) kf.P[i][i] = {braces(model.P0[0, 0], real)};"
    return (
        f"#include <kalmite.h>\nKALMITE_DEFINE(track, {real}, {n}, {m})\n"
        f"static const track_model model = {{{matrices}}};"
        + _ENTRIES.format(real=real, setup=setup, step="track_step(&kf, &model, z)")
    )


def export(model, real="float", **options):
    """An export. Its inputs are z, then u if there is a B, then dt if that is variable."""
    m, controls = len(model.H), 0 if model.B is None else model.B.shape[1]
    u = f", z + {m}" if controls else ""
    dt = f", z[{m + controls}]" if options.get("variable_dt") else ""
    source = km.export_c(model, dtype={"float": "float32", "double": "float64"}[real], **options)
    step = f"track_step(&kf, z{u}{dt})"
    return source + _ENTRIES.format(real=real, setup="track_init(&kf);", step=step)


def eigen(model, real="float"):
    """Fixed-size Eigen at its fastest: no temporaries, the short form of P, and no checks."""
    m, n = model.H.shape
    tables = "".join(
        f"static const {real} {letter}_[] = {braces(getattr(model, letter).T.ravel(), real)};\n"
        for letter in ("F", "H", "Q", "R", "P0")
    )
    return f"""
#define NDEBUG
#include <Eigen/Dense>
template <int rows, int columns> using M = Eigen::Matrix<{real}, rows, columns>;
{tables}
alignas(64) static char room[sizeof(M<{n}, {n}>) + sizeof(M<{n}, 1>)];
static auto &P = *reinterpret_cast<M<{n}, {n}> *>(room);
static auto &x = *reinterpret_cast<M<{n}, 1> *>(room + sizeof P);
extern "C" void setup() {{ x.setZero(); P = M<{n}, {n}>::Map(P0_); }}
extern "C" const {real} *state() {{ return x.data(); }}
extern "C" int step(const {real} *z)
{{
    const auto F = M<{n}, {n}>::Map(F_), Q = M<{n}, {n}>::Map(Q_);
    const auto H = M<{m}, {n}>::Map(H_);
    x = F.lazyProduct(x).eval();
    const M<{n}, {n}> FP = F.lazyProduct(P);
    P = FP.lazyProduct(F.transpose()) + Q;
    if (z[0] != z[0]) return 0;
    const M<{n}, {m}> PH = P.lazyProduct(H.transpose());
    const M<{m}, {m}> S = H.lazyProduct(PH) + M<{m}, {m}>::Map(R_);
    const M<{m}, {m}> inverse = S.inverse();
    const M<{n}, {m}> K = PH.lazyProduct(inverse);
    const M<{m}, 1> y = M<{m}, 1>::Map(z) - H.lazyProduct(x);
    x += K.lazyProduct(y);
    P -= K.lazyProduct(PH.transpose());
    P.template triangularView<Eigen::StrictlyUpper>() = P.transpose();
    return 0;
}}
"""
