"""`Monitor` joins, expires and counts every event, and its state survives a restart."""

import datetime as dt
import decimal
import math
import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.damaged_states import iter_damaged_states
from support.event_samples import START, add_events, get_counts, make_events
from support.paths import SAVED_STATES_DIRECTORY

import streamscore as ss

EVENTS = make_events(6000, change_row=4000)
HOUR, DAY = dt.timedelta(hours=1), dt.timedelta(days=1)


def join_in_pandas(events):
    frame = pd.DataFrame(events)
    predictions, labels = (frame.dropna(subset=name).drop_duplicates("id") for name in ("p", "y"))
    joined = predictions.drop(columns="y").merge(labels[["id", "y"]])
    return joined.assign(ts=pd.to_datetime(joined["ts"]), error=(joined["p"] - joined["y"]).abs())


def add_scored_rows(monitor, start, row_count, interval=dt.timedelta(minutes=1)):
    for row in range(row_count):
        monitor.add_prediction(f"{start} {row}", 1, t=start + row * interval)
        monitor.add_label(f"{start} {row}", 0)


@pytest.mark.parametrize(
    "options", [{}, {"label_timeout": "4h"}, {"intervals": True}, {"metrics": ["mae", "median_ae"]}]
)
def test_buckets_match_a_join_in_pandas(options):
    monitor = add_events(ss.Monitor(**{"metrics": "mae"} | options, step="1d", by="shop"), EVENTS)
    joined = join_in_pandas(EVENTS)
    expected = joined.groupby(["shop", joined["ts"].dt.floor("D")])["error"].agg(["size", "mean"])
    assert monitor.timeline.table()["n"].tolist() == expected["size"].tolist()
    assert monitor.table()["mae"] == pytest.approx(expected["mean"].to_numpy(), rel=1e-13)
    scored, pending, expired, duplicate = get_counts(monitor)
    assert (scored, pending + expired) == (len(joined), 6000 - len(joined))
    assert (duplicate, expired > 0) == (len(EVENTS) - 6000 - len(joined), "label_timeout" in options)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6), st.sampled_from([int, str, float]), st.integers(0, 9))))
def test_first_event_of_each_kind_is_scored(events):
    monitor, first_values = ss.Monitor("sse", step="1d"), {}
    for is_label, number, id_type, value in events:
        has_other, is_duplicate = ((kind, number) in first_values for kind in (not is_label, is_label))
        first_values.setdefault((is_label, number), value)
        row_id = id_type(number)
        outcome = monitor.add_label(row_id, value) if is_label else monitor.add_prediction(row_id, value, t=START)
        assert outcome == ("duplicate" if is_duplicate else "scored" if has_other else "pending")
    errors = [
        value - first_values[False, n]
        for (is_label, n), value in first_values.items()
        if is_label and (False, n) in first_values
    ]
    assert get_counts(monitor) == (len(errors), len(first_values) - 2 * len(errors), 0, len(events) - len(first_values))
    assert not errors or monitor.timeline.total().get() == sum(error**2 for error in errors)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, lambda columns: columns])
def test_batches_give_the_state_of_single_events(make_frame):
    predictions, labels = ([event for event in EVENTS if name in event] for name in ("p", "y"))
    by_event, by_batch = (ss.Monitor(step="1h", by="shop", label_timeout="1d", retention="2d") for _ in range(2))
    for start in range(0, 7000, 700):
        parts = predictions[start : start + 700], labels[start : start + 700]
        add_events(by_event, parts[0] + parts[1])
        frames = [
            make_frame(
                {name: [event[name] for event in part] for name in EVENTS[0] | labels[0] if not part or name in part[0]}
            )
            for part in parts
        ]
        by_batch.add_predictions(frames[0]["id"], frames[0]["p"], t=frames[0]["ts"], keys=frames[0]["shop"])
        by_batch.add_labels(frames[1]["id"], frames[1]["y"])
    assert (get_counts(by_batch), by_batch.get_alerts()) == (get_counts(by_event), by_event.get_alerts())
    assert list(by_batch.table()) == list(by_event.table())


@pytest.mark.parametrize("options", [{}, {"compare": True}, {"metrics": ["mae", ss.custom("larger", np.maximum)]}])
def test_several_models_weights_and_composite_ids(options):
    monitor = ss.Monitor(
        **{"metrics": "mae"} | options, step="1d", by=["a", "b"], models=["old", "new"], missing="skip"
    )
    monitor.add_label(("x", 1), 10)
    monitor.add_prediction(("x", 1), {"new": 11, "old": 14}, 3, t=START, key=("k", None))
    monitor.add_predictions([("x", 2), ("y", 1)], {"old": [2, 0], "new": [5, 0]}, t=[START] * 2, keys=[("k", None)] * 2)
    monitor.add_labels({"first": ["x", "y"], "second": [2, 1]}, [0, None])
    rows = {row["pred"]: (row["n"], row["skipped"], row["mae"]) for row in monitor.table()}
    assert (rows, get_counts(monitor)) == ({"old": (2, 1, 3.5), "new": (2, 1, 2)}, (3, 0, 0, 0))


def test_event_waits_at_least_its_timeout_and_then_expires():
    monitor = ss.Monitor(step="1h", label_timeout="1d")
    add_scored_rows(monitor, START - DAY, 1440)
    for name in "ab":
        monitor.add_prediction(name, 1, t=START)
    monitor.add_label("orphan", 1)
    add_scored_rows(monitor, START, 1440)
    assert (monitor.add_label("a", 1), monitor.expired_count) == ("scored", 0)
    add_scored_rows(monitor, START + DAY, 480)
    assert get_counts(monitor)[1:] == (0, 2, 0)
    assert monitor.add_label("b", 1) == "pending"


def test_buckets_past_retention_are_dropped():
    monitor = ss.Monitor(step="1h", label_timeout="2h", retention="1d")
    add_scored_rows(monitor, START, 5 * 1440)
    assert START + 4 * DAY - 3 * HOUR <= monitor.table()["time"][0] <= START + 4 * DAY
    assert monitor.scored_count == 5 * 1440


@pytest.mark.parametrize(
    ("wrong_time", "burst_size", "interval"),
    [
        (START + 90 * DAY, 1, 1000),
        (START + 90 * DAY, 1, 4),
        (START + 90 * DAY, 60, 1500),
        (dt.datetime(9999, 1, 1), 3000, 1500),
        (dt.datetime(1970, 1, 1), 1, 4),
        (dt.datetime(1970, 1, 1), 3000, 1500),
    ],
)
def test_wrong_clock_expires_and_drops_nothing(wrong_time, burst_size, interval):
    monitor = ss.Monitor(step="1h", label_timeout="2d", retention="3d")
    for row in range(2000):
        monitor.add_prediction(row, 1, t=START + dt.timedelta(minutes=row))
        for copy_index in range(burst_size * (row % interval == interval - 1)):
            monitor.add_prediction(f"wrong {row} {copy_index}", 1, t=wrong_time)
        if row >= 1000:
            monitor.add_label(row - 1000, 0)
    monitor.add_labels(range(1000, 2000), np.zeros(1000))
    assert monitor.timeline.between(START, START + 2 * DAY).n == 2000


@pytest.mark.parametrize("good_share", [0.1, 0.4])
def test_majority_of_clocks_in_the_past_expires_no_good_event(good_share):
    monitor, rng = ss.Monitor(step="1h", label_timeout="2d"), np.random.default_rng(0)
    for row in range(2000):
        monitor.add_prediction(row, 1, t=START + dt.timedelta(minutes=row))
        while 500 <= row < 600 and rng.random() > good_share:
            monitor.add_prediction(f"wrong {rng.random()}", 1, t=dt.datetime(1970, 1, 1))
    monitor.add_labels(range(2000), np.zeros(2000))
    assert monitor.scored_count == 2000


def test_prediction_from_the_future_also_expires():
    monitor = ss.Monitor(step="1h", label_timeout="1h")
    monitor.add_prediction("wrong", 1, t=dt.datetime(2099, 1, 1))
    add_scored_rows(monitor, START, 200)
    assert get_counts(monitor) == (200, 0, 1, 0)


def test_memory_of_old_ids_and_keys_is_released():
    monitor, sizes = ss.Monitor(step="1h", by="shop", label_timeout="2h", retention="4h"), []
    for row in range(40_000):
        monitor.add_prediction(f"id {row}", 1, t=START + dt.timedelta(minutes=row), key=f"shop {row}")
        if row % 2:
            monitor.add_label(f"id {row}", 0)
        axes = *monitor._table.ids.axes, *monitor._groups.keys.axes, monitor._aggregator.axes[0]
        sizes.append(max(len(monitor._groups.groups), *(axis.dictionary.count for axis in axes)))
    assert max(sizes) < 2500
    assert all(row["time"] == START + int(row["shop"][5:]) // 60 * HOUR for row in monitor.table())


def test_alert_says_where_when_and_how_much():
    monitor, rng = ss.Monitor(["r2", "rmse"], step="1h", by="shop", tz="Europe/Berlin"), np.random.default_rng(0)
    times = pd.date_range(START, periods=12_000, freq="min", tz="UTC")
    errors = rng.normal(size=12_000) * np.where((np.arange(12_000) >= 9000) & (np.arange(12_000) % 3 == 1), 3, 1)
    monitor.add_predictions(np.arange(12_000), errors, t=times, keys=np.arange(12_000) % 3)
    monitor.add_labels(np.arange(12_000), np.zeros(12_000))
    alerts = {tuple(alert.key.items()): alert for alert in monitor.get_alerts()}
    assert (len(monitor.get_alerts()), set(alerts)) == (2, {(), (("shop", 1),)})
    alert = alerts[("shop", 1),]
    assert (alert.metric, alert.pred, abs(alert.start_time - times[9000]) <= 3 * HOUR) == ("rmse", None, True)
    rows = (times >= alert.start_time) & (times <= alert.time) & (np.arange(12_000) % 3 == 1)
    assert (alert.n, alert.value) == (rows.sum(), pytest.approx(math.sqrt(np.mean(errors[rows] ** 2)), rel=1e-12))
    assert (alert.value_was, monitor.get_alerts(after=1)) == (pytest.approx(1, abs=0.05), monitor.get_alerts()[1:])


@pytest.mark.parametrize(("direction", "expected"), [("up", 0), ("down", 1), ("both", 1)])
def test_direction_selects_the_alerts(direction, expected):
    monitor = ss.Monitor(step="1d", direction=direction)
    monitor.add_labels(range(3000), np.zeros(3000))
    monitor.add_predictions(range(3000), [3, -5] * 1000 + [1, -2] * 500, t=[START] * 3000)
    assert monitor.alert_count == expected


@pytest.mark.parametrize("restore", [lambda m: ss.from_dict(m.to_dict()), lambda m: pickle.loads(pickle.dumps(m))])
def test_restarts_change_nothing(restore):
    unbroken, restarted = (ss.Monitor(step="1h", by="shop", label_timeout="3h", retention="1d") for _ in range(2))
    add_events(unbroken, EVENTS)
    for start in range(0, len(EVENTS), 397):
        restarted = add_events(restore(restarted), EVENTS[start : start + 397])
    assert (get_counts(restarted), restarted.get_alerts()) == (get_counts(unbroken), unbroken.get_alerts())
    assert (list(restarted.table()), restarted.alert_count) == (list(unbroken.table()), 4)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_4_monitor_resumes(suffix):
    path, events = SAVED_STATES_DIRECTORY / "4" / f"monitor.{suffix}", make_events(3000, change_row=2000)
    monitor = ss.load(path) if suffix == "json" else pickle.loads(path.read_bytes())  # it has the first 3,000 events
    joined = join_in_pandas(events)
    assert add_events(monitor, events[3000:]).timeline.total().get() == pytest.approx(joined["error"].mean(), rel=1e-13)
    assert (monitor.scored_count, [alert.key for alert in monitor.get_alerts()][:1]) == (len(joined), [{}])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.add_prediction("a", math.nan, t=START, key=1), "y_pred is missing"),
        (lambda m: m.add_prediction("a", "3", t=START, key=1), "y_pred is text"),
        (lambda m: m.add_prediction("a", [1, 2], t=START, key=1), "models= must name"),
        (lambda m: m.add_prediction("a", 1, -1, t=START, key=1), "w is negative"),
        (lambda m: m.add_prediction("a", 1, t="soon", key=1), "t .'soon'. is not an ISO time"),
        (lambda m: m.add_prediction("a", 1, t=None, key=1), "is missing"),
        (lambda m: m.add_prediction("a", 1, t=START.replace(tzinfo=dt.UTC), key=1), "time zone"),
        (lambda m: m.add_prediction("a", 1, t=START), "needs a key"),
        (lambda m: m.add_prediction("a", 1, t=START, key=(1, 2)), "1 column"),
        (lambda m: m.add_prediction("a", 1, t=START, key={}), "must be a number, a string or a date"),
        (lambda m: m.add_label(None, 1), "id is missing"),
        (lambda m: m.add_label(("a", 1), 1), "1 column"),
        (lambda m: m.add_label("held", math.inf), "y_true is infinite"),
        (lambda m: m.add_label("held", 1e300), "overflow"),
        (lambda m: m.add_labels(["held", ""], [1, 2]), "id is missing or empty at row 1"),
        (lambda m: m.add_labels(["held", "b"], [1, None]), "y_true is missing .* at row 1"),
        (lambda m: m.add_predictions(["a", "b"], [1, 2], t=[START, None], keys=[1, 1]), "t is missing at row 1"),
        (lambda m: m.add_predictions(["a", "b"], [1, 2], t=[START], keys=[1, 1]), "t has 1"),
    ],
)
def test_invalid_event_changes_nothing(call, message):
    monitor = ss.Monitor(step="1h", by="shop", label_timeout="1d")
    monitor.add_prediction("held", 5, t=START, key=1)
    monitor = monitor.copy()
    with pytest.raises(ValueError, match=message):
        call(monitor)
    assert get_counts(monitor) == (0, 1, 0, 0)
    assert (monitor.add_label("held", 3), monitor.timeline.total().get("mae")) == ("scored", 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_timeout": "2d", "retention": "1d"}, "must not exceed retention"),
        ({"retention": "1mo"}, "fixed length"),
        ({"direction": "sideways"}, "direction must be"),
        ({"compare": True}, "needs models="),
        ({"metrics": "skill"}, "needs more than y_true and y_pred"),
        ({"by": ss.Bins("x", edges=[1])}, "does not take Bins"),
    ],
)
def test_invalid_setting_raises(options, message):
    with pytest.raises(ValueError, match=message):
        ss.Monitor(step="1h", **options)


@pytest.mark.parametrize("replacement", [None, -1, 10**6, "text", []])
def test_damaged_state_raises_value_error_or_stays_usable(replacement):
    saved, error_count = add_events(ss.Monitor(step="1d", by="shop", retention="9d"), EVENTS[:400]).to_dict(), 0
    for damaged in (states := list(iter_damaged_states(saved, ["monitor"], replacement))):
        try:
            monitor = ss.from_dict(damaged)
        except ValueError:
            error_count += 1
        else:
            assert get_counts(add_events(monitor, EVENTS[400:700]))[0] > 0
    assert error_count > len(states) / 4


@pytest.mark.parametrize("number_type", [int, float, np.float64, np.float32, np.int64, decimal.Decimal, np.array])
def test_numbers_of_any_type(number_type):
    monitor = ss.Monitor("mae", step="1h")
    monitor.add_prediction(1, number_type(5), number_type(2), t=START)
    monitor.add_label(1, number_type(2))
    assert (monitor.timeline.total().get(), monitor.timeline.total().weight) == (3, 2)


def test_timeline_stays_current_and_cannot_be_detached():
    monitor = ss.Monitor(step="1h")
    timeline = monitor.timeline
    monitor.timeline.reset()
    add_scored_rows(monitor, START, 3)
    assert timeline.total().n == monitor.timeline.total().n == 3


def test_threads_lose_no_event():
    monitor = ss.Monitor(["mae", ss.custom("larger", np.maximum)], step="1h", by="shop")
    threads = [threading.Thread(target=add_events, args=(monitor, EVENTS[index::4])) for index in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        get_counts(ss.from_dict(monitor.to_dict()))
    assert monitor.timeline.total().n == monitor.scored_count == len(join_in_pandas(EVENTS))


@given(st.one_of(st.floats(6e8, 2e9), st.integers(6 * 10**8, 2 * 10**9), st.datetimes().map(dt.datetime.isoformat)))
def test_single_and_batch_timestamps_agree(time):
    by_row, by_batch = (
        ss.Timeline("mae", step="1us", time_format=None if isinstance(time, str) else "s") for _ in range(2)
    )
    by_row.update(0, 1, t=time)
    by_batch.update_many([0], [1], t=[time])
    assert by_row.table()["time"] == by_batch.table()["time"]
