import datetime as dt
import math
import pickle

import numpy as np
import pytest
from river import metrics, utils
from support.time_samples import make_events

import streamscore as ss
from streamscore import river

NOON, HOUR = dt.datetime(2024, 1, 1, 12), dt.timedelta(hours=1)


def test_time_decay_matches_numpy_for_unordered_rows():
    frame = make_events(500)
    weights = 0.5 ** ((frame.ts.max() - frame.ts).dt.total_seconds() / 86400)
    mse = np.average((frame.y - frame.p) ** 2, weights=weights)
    expected = {"mse": mse, "r2": 1 - mse / np.cov(frame.y, aweights=weights, bias=True)}
    by_batch, by_row = ss.Fading(["mse", "r2"], "1d"), ss.Fading(["mse", "r2"], half_life=24 * HOUR)
    curve = by_batch.curve(frame.y, frame.p, t=frame.ts)
    for i, row in enumerate(frame.itertuples()):
        by_row.update(row.y, row.p, t=row.ts)
        assert by_row.get("mse") == pytest.approx(curve["mse"][i], rel=1e-13)
        if i % 100 == 0:
            by_row = pickle.loads(pickle.dumps(ss.from_dict(by_row.to_dict())))
    for fading in (by_batch, by_row):
        assert fading.result() == pytest.approx(expected, rel=1e-13)
        assert (fading.n, fading.weight, fading.half_life) == (500, pytest.approx(weights.sum()), 24 * HOUR)


def test_time_decay_is_per_output_and_ignores_zero_weight_rows():
    fading = ss.Fading("mae", HOUR, missing="skip")
    times = [NOON, NOON + HOUR, NOON + 9999 * HOUR]
    fading.update_many([[3, 3], [0, None], [7, 7]], np.zeros((3, 2)), [1, 1, 0], t=times)
    fading.update([0, 0], [0, 0], t=NOON + 2 * HOUR)
    assert list(fading.copy().get()) == pytest.approx([0.75 / 1.75, 0.75 / 1.25])


def test_out_of_domain_row_expires_with_time_decay():
    fading = ss.Fading("rmsle", HOUR)
    fading.update_many([-5, 1], [1, 1], t=[NOON, NOON + HOUR])
    assert math.isnan(fading.get())
    fading.update(math.e - 1, 0, t=NOON + 60 * HOUR)
    assert fading.get() == pytest.approx(1)


def test_rejected_update_leaves_time_decay_state_unchanged():
    fading = ss.Fading("rmsle", HOUR)
    fading.update_many([-5, 1], [1, 1], t=[NOON, NOON + HOUR])
    fading.update(math.e - 1, 0, t=NOON + 60 * HOUR)
    before = fading.to_dict()
    for message, operation in {
        "needs t=": lambda: fading.update(1, 1),
        "has a time zone": lambda: fading.update(1, 1, t=NOON.replace(tzinfo=dt.UTC)),
        "infinite at row 1": lambda: fading.update_many([1, math.inf], [1, 1], t=[NOON + 99 * HOUR] * 2),
    }.items():
        with pytest.raises(ValueError, match=message):
            operation()
    assert (fading.to_dict(), fading.get()) == (before, pytest.approx(1))


def test_time_decay_rejects_metric_that_needs_row_count():
    with pytest.raises(ValueError, match="depends on the row count"):
        ss.Fading("rse", HOUR, n_features=1)


def test_time_decay_rejects_calendar_half_life():
    with pytest.raises(ValueError, match="fixed length"):
        ss.Fading("mae", "1mo")


def test_river_time_window_matches_time_rolling():
    adapter, river_window = river.Rolling(river.MAE(), "6h"), utils.TimeRolling(metrics.MAE, 6 * HOUR)
    for row in make_events(500, zone=None).sort_values("ts").itertuples():
        adapter.update(row.y, row.p, t=row.ts)
        river_window.update(row.y, row.p, t=row.ts.to_pydatetime())
        assert adapter.get() == pytest.approx(river_window.get(), rel=1e-9)
    assert (pickle.loads(pickle.dumps(adapter)).get(), adapter.clone().get()) == (adapter.get(), 0)
    assert adapter.clone().__class__.__name__ == "Rolling(MAE, 6h)"
    with pytest.raises(ss.BadRow, match="Timeline accepts late rows"):
        adapter.update(1, 1, t=dt.datetime(2000, 1, 1))


@pytest.mark.parametrize("value", [math.inf, math.nan, 1e200])
@pytest.mark.parametrize(("adapter_class", "hours"), [(river.Rolling, 1), (river.Fading, 53)])
def test_diverged_row_gives_sentinel_until_expired(adapter_class, hours, value):
    metric = adapter_class("mse", HOUR)
    metric.update_many([0, 0], [value, 2], t=[NOON, NOON + (hours - 0.5) * HOUR])
    assert metric.get() == 1e300
    metric.update(0, 2, t=NOON + hours * HOUR)
    assert metric.get() == 4
