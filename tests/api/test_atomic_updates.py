"""Updates are atomic under exceptions, signals and fork, and do not deadlock."""

import contextlib
import os
import signal
import sys
import threading

import numpy as np
import pytest

import streamscore as ss

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs timers and fork")
rng = np.random.default_rng(0)
Y, P = rng.normal(size=(2, 20_000))
KEYS = rng.integers(0, 3000, len(Y)).astype(str)
TIMES = rng.integers(0, 100_000, len(Y)).astype("M8[s]")
SCORER_FACTORIES = {
    "quantiles": lambda metrics: ss.Accumulator([*metrics, "median_ae"]),
    "groups": lambda metrics: ss.Grouped([*metrics, "median_ae"]),
    "window": lambda metrics: ss.Rolling(metrics, 10**9),
    "timeline": lambda metrics: ss.Timeline([*metrics, "median_ae"], step="1min"),
    "estimate": ss.Estimate,
    "t-test": lambda metrics: ss.Estimate(metrics, independent=True),
}


def update_scorer(scorer):
    times = {"t": TIMES} if isinstance(scorer, ss.Timeline) else {}
    scorer.update_many(*[KEYS] * isinstance(scorer, ss.Grouped), Y, P, **times)


def count_state_rows(state):
    """Return the row count; `from_dict` validates that sketches, jackknife blocks and moment states are consistent."""
    return ss.from_dict(state).table()["n"].sum()


@contextlib.contextmanager
def set_alarm(handler, delay, interval=0):
    previous_handler = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, delay, interval)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.parametrize("factory", SCORER_FACTORIES.values(), ids=SCORER_FACTORIES)
def test_exception_in_custom_metric_leaves_state_unchanged(factory):
    remaining_calls = np.inf

    def compute_loss(y, p):
        nonlocal remaining_calls
        remaining_calls -= 1
        if remaining_calls < 0:
            raise MemoryError
        return y - p

    scorer = factory([ss.custom("loss", compute_loss)])
    update_scorer(scorer)
    before, failure_count = scorer.to_dict(), 0
    for remaining_calls in (int(1.5**power) for power in range(40)):  # noqa: B007
        try:
            update_scorer(scorer)
            break
        except MemoryError:
            failure_count += 1
            assert scorer.to_dict() == before
    assert (failure_count > 3, count_state_rows(scorer.to_dict())) == (True, 2 * len(Y))


@pytest.mark.parametrize("factory", SCORER_FACTORIES.values(), ids=SCORER_FACTORIES)
def test_keyboard_interrupt_leaves_no_partial_update(factory):
    for delay in np.geomspace(2e-5, 5e-3, 12):
        scorer = factory(["mse"])
        with contextlib.suppress(KeyboardInterrupt), set_alarm(signal.default_int_handler, delay, interval=1):
            while True:
                update_scorer(scorer)
        assert count_state_rows(scorer.to_dict()) % len(Y) == 0


@pytest.mark.parametrize("factory", SCORER_FACTORIES.values(), ids=SCORER_FACTORIES)
def test_state_saved_in_signal_handler_is_consistent(factory):
    scorer, states = factory(["mse"]), []
    for saved_count, delay in enumerate(np.geomspace(2e-5, 2e-3, 4)):
        with set_alarm(lambda *_: states.append(scorer.to_dict()), delay):
            while len(states) == saved_count:
                update_scorer(scorer)
    assert [count_state_rows(state) % len(Y) for state in states] == [0] * 4


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["groups", "window"])
def test_fork_during_update_leaves_child_consistent(name):
    scorer, stop_event = (
        ss.Rolling("mse", len(Y)) if name == "window" else SCORER_FACTORIES[name](["mse"]),
        threading.Event(),
    )

    def update_until_stopped():
        while not stop_event.is_set():
            update_scorer(scorer)

    updater = threading.Thread(target=update_until_stopped)
    updater.start()
    try:
        for _ in range(5):
            if not (child_pid := os.fork()):
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(30)
                update_scorer(scorer)
                os._exit(int(scorer.table()["n"].sum() % len(Y) != 0))
            assert os.waitpid(child_pid, 0)[1] == 0
    finally:
        stop_event.set()
        updater.join()
