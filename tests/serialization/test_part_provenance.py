"""A part of a scorer overlaps the whole, and merges with parts that share no rows."""

import itertools

import pandas as pd
import pytest

import streamscore as ss

KEYS = ["a", "b", "a,b", "'\"", "x\ny", "7", "7.00", "007", "2026-04-01", "2026-04-01 10:00", None]


@pytest.fixture(params=[None, "Asia/Tokyo"])
def data_path(request, tmp_path):
    timestamps = pd.date_range("2026-04-01", periods=len(KEYS), freq="12h", tz=request.param)
    pd.DataFrame({"g": KEYS, "ts": timestamps, "y": range(len(KEYS)), "p": 0}).to_parquet(tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.fixture
def grouped(data_path):
    return ss.score(data_path, "y", "p", by="g")


@pytest.fixture
def timeline(data_path):
    return ss.score(data_path, "y", "p", time="ts", step="1d")


def assert_overlap(first, second):
    for left, right in itertools.permutations([first, ss.from_dict(second.to_dict())]):
        with pytest.raises(ValueError, match="counted twice"):
            left + right


@pytest.mark.parametrize("key", KEYS)
def test_group_overlaps_total_and_itself(grouped, key):
    assert_overlap(grouped[key], grouped.total())
    assert_overlap(grouped[key], grouped[key])


def test_spellings_of_one_key_overlap(grouped):
    assert_overlap(grouped["7"], grouped[7.0])


def test_all_groups_merge(grouped):
    assert sum(grouped[key] for key in grouped).n == len(KEYS)


def test_group_merges_with_filter_of_another_key(grouped, data_path):
    assert (grouped["a"] + ss.score(data_path, "y", "p", where="g=b")).n == 2
    assert_overlap(grouped["a"], ss.score(data_path, "y", "p", where="g!=b"))


def test_range_overlaps_total(timeline):
    assert_overlap(timeline.between(), timeline.total())
    assert_overlap(timeline.between("2026-04-02"), timeline.total())


def test_ranges_merge_unless_they_share_a_bucket(timeline):
    assert (timeline.between(stop="2026-04-03") + timeline.between("2026-04-03")).n == len(KEYS)
    assert (timeline.between(stop="2026-04-02 18:00") + timeline.between("2026-04-02 06:00")).n == len(KEYS)
    assert_overlap(timeline.between(stop="2026-04-03 06:00"), timeline.between("2026-04-03"))


def test_range_covers_the_whole_of_its_last_bucket(timeline, data_path):
    offset = "+09:00" if timeline.tz else ""
    part = timeline.between(stop="2026-04-02 01:00")
    assert_overlap(part, ss.score(data_path, "y", "p", where=f"ts>=2026-04-02T06:00{offset}"))
    assert (part + ss.score(data_path, "y", "p", where=f"ts>=2026-04-03T00:00{offset}")).n == len(KEYS)


def test_timeline_of_one_key_keeps_provenance(data_path):
    timeline = ss.score(data_path, "y", "p", by="g", time="ts", step="1d")
    assert (timeline["a"] + timeline["b"]).total().n == 2
    assert_overlap(timeline["a"], timeline.total("time"))
