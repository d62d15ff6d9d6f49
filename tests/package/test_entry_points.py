"""Every kind of model, with every kind of noise, at every entry point.

Each either gives what a KalmanFilter gives on the same linear equations, or is in REFUSALS.
"""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
import pytest
import reference
from checks import assert_close

import kalmite as km

# The third state is constant and unseen, unless it is the log-scale.
F, H = np.array([[1, 1, 0], [0, 0.9, 0], [0, 0, 1.0]]), np.array([[1.0, 0, 0], [1, 2, 0]])
PLAIN = km.Model(F, H, [0.1, 0.05, 0], [1.0, 2.0], x0=[5, 1, 0], P0=[4, 1, 0.5])
Z = PLAIN.simulate(70, seed=1)[1].copy()
Z[[8, 50]] += 40
Z[20, 0] = Z[30] = np.nan
A = [[0, 1, 0], [0, -0.1, 0], [0, 0, 0]]


def nonlinear(f, h, **jacobians):
    return km.NonlinearModel(f, h, PLAIN.Q, PLAIN.R, PLAIN.x0, PLAIN.P0, **jacobians)


MODELS = {
    "matrices": PLAIN,
    "continuous": km.Model.continuous(A, H, [0, 0.05, 0], [1, 2], x0=PLAIN.x0, P0=PLAIN.P0),
    "no prior": PLAIN.replace(P0=[np.inf, np.inf, 0.5]),
    "correlated R": PLAIN.replace(R=[[1, 0.5], [0.5, 2]]),
    "an exact component": PLAIN.replace(R=[1, 0]),
    "nonlinear, as matrices": nonlinear(F, H),
    "nonlinear, with Jacobians": nonlinear(F.dot, H.dot, F=F, H=H),
    "nonlinear": nonlinear(F.dot, H.dot),
}
NOISES = {
    "Gaussian": {},
    "gate": {"gate": 0.999},
    "Student-t": {"noise": km.StudentT(4)},
    "learned scale": {"noise": km.StudentT(4, log_scale=2)},
    "both": {"gate": 0.999, "noise": km.StudentT(4)},
}
SEEN = "x", "P", "y", "S", "nis", "rejected", "log_likelihood"


def stepped(kf):
    shown = [[kf.step(z), *(getattr(kf, name) for name in SEEN[1:])] for z in Z]
    found = dict(zip(SEEN, map(np.array, zip(*shown, strict=True)), strict=True))
    return found | {"log_likelihood": found["log_likelihood"].sum()}


def shown(result, index=()):
    return {name: np.asarray(getattr(result, name))[index] for name in SEEN}


def banked(model, **noise):
    bank = km.Bank(model, **noise)
    bank.add([model.x0] * 5)
    for z in Z:
        bank.step([z] * 5)
    return {"last x": bank.x[3], "last P": bank.P[3]}


def fitted(model, **noise):
    with warnings.catch_warnings():  # it is the likelihood at the result that is checked
        warnings.simplefilter("ignore", RuntimeWarning)
        found = km.fit(model, Z, **noise)
    gain = found.log_likelihood - km.log_likelihood(model, Z, **noise)
    assert gain > 0
    assert_close(found.log_likelihood, km.log_likelihood(found.model, Z, **noise), 1e-9)
    return {"log_likelihood": found.log_likelihood - gain}


def simplified(model, **noise):
    assert str(km.simplify(model, **noise))
    return {}


def exported(model, **noise):
    assert "kf_step" in km.export_c(model, "kf", **noise)
    return {}


def smoothed(result, index=()):
    return shown(result, index) | {"x": None, "P": None, "smoothed": result.x[index]}


MANY = np.array([Z[::-1], Z + 1, Z, Z, Z - 1])
ENTRIES = {
    "KalmanFilter": lambda model, **noise: stepped(km.KalmanFilter(model, **noise)),
    "extended": lambda model, **noise: stepped(km.ExtendedKalmanFilter(model, **noise)),
    "unscented": lambda model, **noise: stepped(km.UnscentedKalmanFilter(model, **noise)),
    "filter": lambda model, **noise: shown(km.filter(model, Z, **noise)),
    "filter many": lambda model, **noise: shown(km.filter(model, MANY, **noise), 2),
    "smooth": lambda model, **noise: smoothed(km.smooth(model, Z, **noise)),
    "smooth many": lambda model, **noise: smoothed(km.smooth(model, MANY, **noise), 2),
    "log_likelihood": lambda model, **noise: {
        "log_likelihood": km.log_likelihood(model, Z, **noise)
    },
    "forecast": lambda model, **noise: {"ahead": km.filter(model, Z, **noise).forecast(3).z_std},
    "forecast many": lambda model, **noise: {
        "ahead": km.filter(model, MANY, **noise).forecast(3).z_std[2]
    },
    "fit": fitted,
    "Bank": banked,
    "simplify": simplified,
    "export_c": exported,
}


class Refusal(NamedTuple):
    models: str  # the start of their names
    noises: tuple[str, ...] | None
    entries: tuple[str, ...] | None
    says: str


HEAVY, ROBUST = ("Student-t", "learned scale"), tuple(NOISES)[1:]
LINEAR = tuple(name for name in MODELS if not name.startswith("nonlinear"))
LOSES_TRACK = "takes the errors of linearisation for outliers"
# The first that applies counts.
REFUSALS = [
    # These have no such argument. docs/robust.md says why.
    Refusal("", ROBUST, ("Bank", "simplify", "export_c"), "unexpected keyword argument"),
    Refusal("", ("gate", "both"), ("fit",), "rejecting measurements would raise the likelihood"),
    Refusal("", (*HEAVY, "both"), ("extended", "unscented"), LOSES_TRACK),
    Refusal(LINEAR, None, ("extended", "unscented"), "a linear Model goes to KalmanFilter"),
    Refusal("nonlinear", None, ("KalmanFilter",), "its functions need ExtendedKalmanFilter"),
    Refusal("nonlinear", None, ("fit",), "errors of numerical Jacobians would spoil"),
    Refusal("nonlinear", None, ("Bank",), "lanes, where Python functions cannot run"),
    Refusal("nonlinear", None, ("simplify",), "its gain depends on the state"),
    Refusal("nonlinear", None, ("export_c",), "Python functions cannot be printed as C"),
    Refusal("nonlinear", (*HEAVY, "both"), None, LOSES_TRACK),
    Refusal("", ("both",), None, "the gate's limit holds for Gaussian noise alone"),
    Refusal("correlated", HEAVY, None, "gives each component an independent error"),
    Refusal("", ("learned scale",), ("smooth", "smooth many"), "needs StudentT noise of a fixed"),
    Refusal("no prior", None, ("export_c",), "P0"),
]


def refusal_of(model, noise, entry):
    for refusal in REFUSALS:
        models, noises, entries, _ = refusal
        if (
            model.startswith(models)
            and noise in (noises or NOISES)
            and entry in (entries or ENTRIES)
        ):
            return refusal
    return None


def expected(model, noise):
    kf = km.KalmanFilter(model, **noise)
    want = stepped(kf)
    want |= {"last x": kf.x, "last P": kf.P, "ahead": kf.forecast(3).z_std}
    if getattr(noise.get("noise"), "log_scale", None) is None:
        want["smoothed"] = km.smooth(model, Z, **noise).x
    return want


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("model", MODELS)
def test_entry_point(model, noise, entry):
    if refusal := refusal_of(model, noise, entry):
        with pytest.raises((TypeError, ValueError), match=refusal.says):
            ENTRIES[entry](MODELS[model], **NOISES[noise])
        return
    want = expected(MODELS[model] if model in LINEAR else PLAIN, NOISES[noise])
    for name, got in ENTRIES[entry](MODELS[model], **NOISES[noise]).items():
        if got is not None:
            assert_close(got, want[name], 1e-7 if model == "nonlinear" else 1e-9)


def test_the_yardstick_is_right():
    want, updates = expected(PLAIN, {}), reference.run(PLAIN, Z)
    for name in "x", "P", "y", "S", "nis":
        assert_close(want[name], [getattr(update, name) for update in updates])
    assert_close(want["smoothed"], reference.conditioned(PLAIN, Z)[0], 1e-9)
    assert np.flatnonzero(expected(PLAIN, NOISES["gate"])["rejected"]).tolist() == [8, 50]


def test_every_refusal_is_reached():
    cases = itertools.product(MODELS, NOISES, ENTRIES)
    assert {refusal_of(*case) for case in cases} == {None, *REFUSALS}
