import datetime as dt

import numpy as np
import pytest

import streamscore as ss

FIRST_TIME = dt.datetime(2026, 1, 1, 10)


def make_masked_times(unit):
    return np.ma.array(np.array([FIRST_TIME, FIRST_TIME + dt.timedelta(hours=1)], f"M8[{unit}]"), mask=[False, True])


@pytest.mark.parametrize("scorer_class", [ss.Rolling, ss.Fading])
@pytest.mark.parametrize(
    "times", [make_masked_times("s"), make_masked_times("ns"), np.ma.array([1_767_261_600] * 2, mask=[False, True])]
)
def test_window_rejects_a_masked_timestamp(scorer_class, times):
    with pytest.raises(ss.BadRow, match="t is missing at row 1"):
        scorer_class("mae", "1d").update_many([1, 2], [2, 9], t=times)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_timeline_keeps_masked_timestamps_naive(unit):
    timeline = ss.Timeline("mae", "1h", missing="skip")
    timeline.update_many([1, 2], [2, 9], t=make_masked_times(unit))
    assert (timeline.tz, timeline.table()["time"][0], timeline.total().skipped) == (None, FIRST_TIME, 1)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_masked_timestamps_are_timestamp_keys(unit):
    grouped = ss.Grouped("mae")
    grouped.update_many(make_masked_times(unit), [1, 2], [2, 9])
    assert grouped.keys() == [FIRST_TIME, None]
