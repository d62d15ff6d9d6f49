"""What each release pickled still opens, and carries on as it did then.

To add a release, run this file under the oldest NumPy, whose pickles every later one reads.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close
from subjects import CURVED, MODEL, PUSHED, in_runs, results, subjects

import kalmite as km

FOLDER = Path(__file__).parents[1] / "stored"
SEEN = ("x", "P", "K", "y", "S", "nis", "log_likelihood", "rejected", "rejections", "ids", "v", "a")
MODELS = {"kinematic": MODEL, "continuous": PUSHED, "matrices": PUSHED.replace(Q=1, P0=None)}


def seen(subject):
    values = {name: getattr(subject, name, None) for name in SEEN}
    return {name: np.array(value, float) for name, value in values.items() if value is not None}


def story(subject, arguments):
    """What it shows at once, and after each of enough steps for a recovery or a refit."""
    shown = [seen(subject)]
    for _ in range(20):
        subject.step(**arguments)
        shown.append(seen(subject))
    return shown


@pytest.mark.parametrize("version", ["0.1.0"])
def test_stored_pickles(version):
    stored = pickle.loads((FOLDER / f"{version}.pickle").read_bytes())
    for subject, arguments, then in stored["filters"].values():
        opened = pickle.loads(subject)
        for shown in then:
            now = seen(opened)
            for name in shown:
                assert_close(now[name], shown[name], 1e-7)  # numerical Jacobians are among them
            if isinstance(opened, km.ExtendedKalmanFilter):
                # Its model magnifies a Jacobian's last digits a hundredfold over these steps.
                opened.x, opened.P = shown["x"], shown["P"]
            opened.step(**arguments)
    for name, model in stored["models"].items():
        assert_close(model.Q, MODELS[name].Q)
        assert_close(model.F, MODELS[name].F)
        assert repr(model._timing) == repr(MODELS[name]._timing)
    assert stored["nonlinear"].reading_angles == CURVED.reading_angles


@pytest.mark.parametrize("name", in_runs())
def test_a_gate_of_format_1_carries_on_its_run(name):
    """The file holds each of `in_runs` as 0.1.0 pickled it, with what it showed then."""
    if name == "another h" and not hasattr(np.negative, "__qualname__"):
        pytest.skip("the file knows its sensor by a name that this NumPy does not give")
    subject, then = pickle.loads((FOLDER / "0.1.0-runs.pickle").read_bytes())[name]
    twin, arguments = in_runs()[name]
    for opened in pickle.loads(subject), pickle.loads(subject).copy():
        for field, value in seen(opened).items():
            assert_close(value, then[field])
        for now, want in zip(
            story(opened, arguments)[1:], story(twin.copy(), arguments)[1:], strict=True
        ):
            assert not now["rejected"]
            assert now["rejections"] == 2
            for field in "x", "P", "log_likelihood":
                assert_close(now[field], want[field], 1e-7)
        assert opened.x[0] == pytest.approx(100)


def worked_out(result):
    names = "x", "P", "x_prior", "P_prior", "K", "y", "S", "nis", "rejected", "z_mean", "z_std"
    return {name: getattr(result, name) for name in names} | {"ahead": result.forecast(2).P}


@pytest.mark.parametrize("version", ["0.1.0"])
@pytest.mark.parametrize("name", results())
def test_stored_results(version, name):
    result, then = pickle.loads((FOLDER / f"{version}-lazy.pickle").read_bytes())[name]
    for opened in pickle.loads(result), pickle.loads(pickle.dumps(pickle.loads(result))):
        for field, value in worked_out(opened).items():
            assert_close(value, then[field], 1e-7)


if __name__ == "__main__":
    filters = {
        name: (pickle.dumps(subject, 4), arguments, story(subject, arguments))
        for name, (subject, arguments) in subjects().items()
    }
    everything = {"filters": filters, "models": MODELS, "nonlinear": CURVED}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{km.__version__}.pickle").write_bytes(pickle.dumps(everything, 4))
    lazy = {name: (pickle.dumps(it, 4), worked_out(it)) for name, it in results().items()}
    (FOLDER / f"{km.__version__}-lazy.pickle").write_bytes(pickle.dumps(lazy, 4))
