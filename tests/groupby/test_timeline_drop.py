"""`Timeline.drop` releases the keys of the buckets that it removes."""

import concurrent.futures
import datetime as dt
import tracemalloc

import pandas as pd
import pytest

import streamscore as ss

KEY_COUNT = 1000


def get_hour(index):
    return dt.datetime(2026, 1, 1) + dt.timedelta(hours=index)


def make_text_keys(hour):
    return [f"session-{hour}-{index}" for index in range(KEY_COUNT)]


def add_hour(timeline, hour, keys):
    timeline.update_many(range(len(keys)), [0] * len(keys), t=[get_hour(hour)] * len(keys), keys=keys)
    timeline.drop(before=get_hour(hour - 1))


@pytest.mark.parametrize("container", [list, lambda keys: pd.Categorical(keys, ordered=True)])
def test_memory_is_flat_with_ever_new_keys(container):
    timeline, sizes = ss.Timeline("mae", "1h", by="session"), []
    tracemalloc.start()
    try:
        for hour in range(30):
            add_hour(timeline, hour, container(make_text_keys(hour)))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(sizes[-12:]) - max(sizes[:12]) < 5 * 18 * KEY_COUNT  # under 5 bytes for each new key


@pytest.mark.parametrize(
    "make_key", ["k{}".format, str, lambda number: number + 0.5, lambda number: b"\xff%d" % number, get_hour]
)
def test_remaining_keys_keep_their_values_and_scores(make_key):
    timeline = ss.Timeline("mae", "1h", by="session")
    for hour in range(10):
        add_hour(timeline, hour, [make_key(hour * KEY_COUNT + index) for index in range(KEY_COUNT)])
    expected = {make_key(number): number % KEY_COUNT for number in range(8 * KEY_COUNT, 10 * KEY_COUNT)}
    result = timeline.total(by="session").result()
    assert dict(zip(result["session"], result["mae"], strict=True)) == expected


def test_earlier_table_is_unchanged_by_drop():
    timeline = ss.Timeline("mae", "1h", by="session")
    add_hour(timeline, 0, make_text_keys(0))
    table = timeline.table()
    timeline.drop(before=get_hour(5))
    add_hour(timeline, 6, make_text_keys(6))
    assert sorted(table["session"]) == sorted(make_text_keys(0))


def test_concurrent_updates_keep_their_keys():
    timeline = ss.Timeline("mae", "1h", by="session")

    def add_lasting_rows():
        for index in range(700):
            timeline.update(index % 7, 0, t=get_hour(100), key=f"k{index % 7}")
            timeline.update_many([index % 7], [0], t=[get_hour(100)], keys=[f"k{index % 7}"])

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        writer = pool.submit(add_lasting_rows)
        while not writer.done():
            add_hour(timeline, 0, make_text_keys(0))
            timeline.drop(before=get_hour(1))
    writer.result()
    result = timeline.total(by="session").result()
    assert dict(zip(result["session"], result["mae"], strict=True)) == {f"k{index}": index for index in range(7)}
    assert result["n"].sum() == 1400
