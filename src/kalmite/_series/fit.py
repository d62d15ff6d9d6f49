"""Maximum-likelihood noise levels, or any other parameters of a model."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kalmite._base.inputs import as_floats
from kalmite._base.threads import checked_threads
from kalmite._model import Model, require_model
from kalmite._series.calls import prepare
from kalmite._series.job import Job, passed
from kalmite._series.likelihood import Likelihood, log_likelihood, unknown
from kalmite._series.search import search
from kalmite._series.variances import Variances
from kalmite._types import Array, Numbers

MAX_PARAMETERS = 100

_LINEAR = (
    "fit takes second differences of the likelihood, which the errors of numerical Jacobians would "
    "spoil, so maximise km.log_likelihood with an optimiser that needs no derivatives"
)


class Fit(NamedTuple):
    """What `fit` found.

    Fitting a Model, the `parameters` are its q and then its r, or else the first variance of each
    block of Q and then of R; those that were zero are left out. `standard_errors` come from the
    curvature of the likelihood. They are NaN on a bound, such as a variance of zero, and for
    parameters that the measurements do not determine. `converged` is true only at a maximum.
    """

    model: Model
    log_likelihood: float
    converged: bool
    parameters: Array
    standard_errors: Array


def fit(
    model: Model | Callable[[Array], Model],
    z: Numbers,
    start: Numbers = None,
    *,
    u: Numbers = None,
    t: Any = None,
    unit: str | None = None,
    F: Numbers = None,
    Q: Numbers = None,
    B: Numbers = None,
    H: Numbers = None,
    R: Numbers = None,
    predict_first: bool = True,
    gate: None = None,
    noise: Any = None,
    threads: int | None = None,
) -> Fit:
    """Find the parameters that make the measurements most likely, or warn why there are none.

    Parameters
    ----------
    model : Model, or a function from parameters to a Model
        A Model has its q and r fitted if it was made from them, and otherwise one scale for each
        diagonal block of Q and R. Zeros stay zero. A function may raise ValueError, as Model does
        for a negative variance, to mark parameters as out of bounds.
    z, and the keywords
        As for `filter`. Many series share the one model.
    start : (parameters,)
        The first guess, for a function.

    Examples
    --------
    >>> import kalmite as km
    >>> _, z = km.Model.random_walk(q=4.0, r=100.0).simulate(100_000, seed=1)
    >>> km.fit(km.Model.random_walk(q=1.0, r=1.0), z).parameters.round()
    array([  4., 100.])
    """
    given = passed(u=u, F=F, Q=Q, B=B, H=H, R=R)
    threads = checked_threads(threads)
    if gate is not None:
        raise ValueError(
            "fit cannot take a gate, since rejecting measurements would raise the likelihood: "
            "fit with noise=StudentT(4), which outliers do not mislead"
        )
    if isinstance(model, Model):
        if start is not None:
            raise ValueError("start is for a function: a Model needs no first guess")
        job = prepare(model, z, given, t, unit, predict_first, None, noise)[0]
        variances = Variances(job)
        if not len(variances.guess):
            raise ValueError("there is nothing to fit: Q and R are zero, or given for each row")
        _check(job, len(variances.guess), threads)
        with np.errstate(all="ignore"):
            parameters, errors, doubt = variances.fit(threads)
        fitted = variances.whole(parameters)
    else:
        if hasattr(type(model), "_prepare_run"):
            require_model(model, _LINEAR)
        first = _first_guess(model, start)
        guessed = require_model(model(first.copy()), _LINEAR)
        starts = np.count_nonzero(unknown(guessed))

        def build(point: Array) -> Model:
            built = require_model(model(point.copy()))
            # It would score fewer components, and so seem likelier: as when tanh rounds to 1.
            if np.count_nonzero(unknown(built)) > starts:
                raise ValueError("P0 is infinite, but was finite at the first guess")
            return built

        job = prepare(guessed, z, given, t, unit, predict_first, None, noise)[0]
        _check(job, len(first), threads)
        with np.errstate(all="ignore"):
            found = search(Likelihood(job, build, threads), first)
        parameters, errors, doubt = found.point, found.errors, found.doubt
        fitted = build(parameters)
    if doubt:
        warnings.warn(f"fit did not converge: {doubt}", RuntimeWarning, stacklevel=2)
    parameters.flags.writeable = errors.flags.writeable = False
    value = log_likelihood(Job(fitted, *job[1:]), threads)
    return Fit(fitted, value, not doubt, parameters, errors)


def _first_guess(build: object, start: Numbers) -> Array:
    if not callable(build):
        raise TypeError(
            f"model must be a Model or a function that builds one, got {type(build).__name__}"
        )
    if start is None:
        raise ValueError("start is required with a function: it is the first guess")
    first = as_floats(start, "start").flatten()
    if not (first.size and np.isfinite(first).all()):
        raise ValueError(f"start must hold at least one number, and all finite, got {first}")
    return first


def _check(job: Job, parameters: int, threads: int | None) -> None:
    """Filter once, so that bad input is raised and not taken for bad parameters."""
    if parameters > MAX_PARAMETERS:
        raise ValueError(f"there are {parameters} parameters, but the limit is {MAX_PARAMETERS}")
    if np.count_nonzero(job.z == job.z) < 2:
        raise ValueError("z must hold at least two values that are not missing to fit anything")
    log_likelihood(job, threads)
