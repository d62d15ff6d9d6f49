"""Threads change no result, and those that share a filter or a bank cannot corrupt it."""

import _thread
import gc
import os
import pickle
import signal
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_close
from problems import CT, random_problem, with_gaps

import kalmite as km
from kalmite._base.threads import share

MODEL = random_problem(0, 6, 3, correlated=True).model
# With no motion, readings of 1 give the same answer in any order, and P counts them.
COUNTER = km.Model(F=np.eye(2), H=np.eye(2), Q=0, R=1, P0=1)


@pytest.fixture(autouse=True)
def _switch_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(*jobs):
    barrier = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (barrier.wait(), job())[1], jobs))


def readings(*shape):
    rng = np.random.default_rng(0)
    return with_gaps(rng, rng.normal(size=(*shape, 3)), 0.1)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this build has a GIL")
def test_no_module_turns_the_gil_back_on():
    km.Bank(MODEL)
    km.smooth(MODEL, readings(2, 3))
    assert not sys._is_gil_enabled()


@pytest.mark.parametrize("run", [km.filter, km.smooth])
def test_series_do_not_depend_on_the_thread_count(run):
    model, z = MODEL.replace(x0=None, P0=None), readings(83, 150)
    want = run(model, z, threads=1)
    for threads in None, 2, 3, 200:
        got = run(model, z, threads=threads)
        for name in "x", "P", "log_likelihood", "nis":
            np.testing.assert_array_equal(getattr(got, name), getattr(want, name))


def test_banks_do_not_depend_on_the_thread_count():
    z, states = readings(3, 9001), []
    for threads in 1, None, 2, 5:
        bank = km.Bank(MODEL, threads=threads)
        bank.add(np.zeros((9001, 6)), np.resize([1, 1, 1, 1, 1, 1e12, np.inf], 9001))
        bank.step(z[0])
        bank.step(z[1, :2000], ids=bank.ids[::-4][:2000], Q=np.ones(2000))
        bad = z[2].copy()
        bad[[5000, 8999]] = np.inf
        with pytest.raises(ValueError, match="row 5000 "):
            bank.step(bad)
        bank.step(z[2])
        states.append([bank.x.tobytes(), bank.P.tobytes(), bank.distance(z[0, :9]).tobytes()])
    assert all(state == states[0] for state in states)


def test_threads_that_share_a_filter_lose_no_step():
    kf = km.KalmanFilter(COUNTER)

    def step():
        for _ in range(3000):
            x = kf.step([1.0, 1.0])
            assert x[0] == x[1]

    def watch():
        for _ in range(300):
            other = pickle.loads(pickle.dumps(kf))
            assert_close(other.x, 1 - other.P.diagonal())
            assert kf.K is None or kf.K.shape == (2, 2)

    together(step, step, step, watch)
    assert_close(kf.P, np.eye(2) / 9001)


@pytest.mark.parametrize(("tracks", "steps"), [(20, 600), (60_000, 8)])
def test_threads_that_share_a_bank_lose_no_step(tracks, steps):
    bank = km.Bank(COUNTER, threads=2)
    ids, z = bank.add(np.zeros((tracks, 2))), np.ones((tracks, 2))

    def step():
        for _ in range(steps):
            bank.step(z, ids=ids)

    def churn():
        for _ in range(steps):
            guests = bank.add(np.zeros((tracks // 4, 2)), np.inf)
            assert not bank.distance(z[:1], guests).any()
            bank.remove(guests)

    def watch():
        for _ in range(steps):
            assert np.ptp(bank.x[:tracks]) == 0

    together(step, step, churn, churn, watch)
    np.testing.assert_array_equal(bank.ids, ids)
    assert_close(bank.P, np.broadcast_to(np.eye(2) / (2 * steps + 1), (tracks, 2, 2)))


def test_threads_that_share_a_model_and_a_result():
    z = readings(20, 60)
    want, result = km.smooth(MODEL, z), km.filter(MODEL, z)
    for x, K in together(*[lambda: (km.smooth(MODEL, z).x, result.K)] * 4):
        np.testing.assert_array_equal(x, want.x)
        np.testing.assert_array_equal(K, want.K)


def test_an_interruption_abandons_every_piece_before_it_is_raised():
    running = set()

    def endless(thread, start, stop):
        running.add(thread)
        try:
            while True:
                time.sleep(0.001)
                if thread == 1 and len(running) == 3 and once.acquire(blocking=False):
                    _thread.interrupt_main()
                yield
        finally:
            running.remove(thread)

    once = threading.Lock()
    with pytest.raises(KeyboardInterrupt):
        share(endless, 10, 3, 1)
    assert not running


@pytest.fixture
def alarm():
    """Call a function from a signal handler, after a few milliseconds of work."""
    if not hasattr(signal, "setitimer"):
        pytest.skip("no timers")
    before = signal.getsignal(signal.SIGPROF)

    def start(handler):
        signal.signal(signal.SIGPROF, handler)
        signal.setitimer(signal.ITIMER_PROF, 0.003)

    gc.disable()  # the collector's callbacks would swallow the handler's exception
    yield start
    gc.enable()
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, before)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("reenters", [False, True])
def test_a_signal_during_a_step_leaves_the_bank_as_it_was(alarm, threads, reenters):
    bank = km.Bank(CT, threads=threads)
    bank.add(np.zeros((300_000, 2)), np.inf)
    z = np.ones((300_000, 1))
    alarm((lambda *_: len(bank)) if reenters else signal.default_int_handler)
    with pytest.raises(RuntimeError if reenters else KeyboardInterrupt):
        bank.step(z)
    assert not bank.x.any()


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda: km.SteadyStateFilter(random_problem(0, 40, 1).model), 100_000),
        (lambda: km.ScalarKalmanFilter(1, 1, x0=0, P0=1, f=1.5), 5_000_000),
        (lambda: km.AlphaBetaGammaFilter(0.5, 0.1, 0.01, x0=0), 5_000_000),
    ],
)
def test_a_signal_stops_a_run_and_leaves_the_filter_as_it_was(alarm, make, rows):
    kf, z = make(), np.ones(rows)
    before = pickle.dumps(kf)
    alarm(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        kf.run(z)
    assert pickle.dumps(kf) == before


def test_a_run_with_pauses_takes_every_row_once():
    z = np.arange(5e6)
    assert_close(km.ScalarKalmanFilter(0, 1).run(z), z / 2, 1e-9)
    z[-3] = np.inf
    with pytest.raises(ValueError, match="row 4999997:"):
        km.ExponentialFilter(0.5).run(z)


forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
allow_fork = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_child(check):
    """Whether a check passes in a forked process. One that hangs is ended."""
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@forks
@allow_fork
@pytest.mark.parametrize(("threads", "r"), [(1, 1.0), (2, 1.0), (2, [1.0, 0.0])])
def test_a_fork_during_a_step_copies_a_whole_bank(threads, r):
    bank = km.Bank(COUNTER.replace(R=r, Q=[0, 1]), threads=threads)
    ids, z = bank.add(np.zeros((40_000, 2)))[::-1], np.ones((40_000, 2))
    stepping, done = threading.Event(), threading.Event()

    def step():
        while not done.is_set():
            bank.step(z, ids=ids)
            stepping.set()

    def carries_on():
        count = 1 / bank.P[0, 0, 0]
        bank.step(z, ids=ids)
        x, P = bank.x[:, 0], bank.P[:, 0, 0]
        return np.allclose(P, 1 / (count + 1)) and np.allclose(x, 1 - P)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(step)
        stepping.wait(30)
        passed = all(in_child(carries_on) for _ in range(3))
        done.set()
    assert passed


@forks
@allow_fork
@pytest.mark.parametrize("kind", [km.ExtendedKalmanFilter, km.UnscentedKalmanFilter])
def test_a_fork_during_a_models_function_copies_a_whole_filter(kind):
    inside, done = threading.Event(), threading.Event()

    def h(x, wait=False):
        if wait:
            inside.set()
            done.wait(60)
        return x

    kf = kind(km.NonlinearModel(lambda x: x + 1, h, Q=0, R=1, x0=[0.0], P0=1))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kf.step, 100.0, wait=True)
        inside.wait(30)
        passed = in_child(lambda: np.allclose(kf.step(3.0), 2))
        done.set()
    assert passed
    assert_close(kf.x, [50.5], 1e-6)
