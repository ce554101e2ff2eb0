"""Hypothesis state machines: random sequences of valid and rejected calls, checked against exact arithmetic."""

import datetime as dt
import json
import math
import pickle

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from support.oracle import CORE_METRICS, assert_close, compute_exact_metrics

import streamscore as ss
from streamscore import river

WINDOW_SIZE = 5
float_values = (
    st.sampled_from([0.1, 1e9 + 0.1, 1e9 - 0.7, -5e21, 1e60]) | st.integers(-9, 9).map(float) | st.floats(1e-6, 1e6)
)
valid_rows = st.tuples(float_values, float_values, st.sampled_from([1.0, 1.0, 0.0, 0.3, 1e-9, 1e9]))
invalid_rows = st.sampled_from([(math.nan, 1, 1), (1, math.inf, 1), (1, 1, -1), ("1", 1, 1), (1e200, -1e200, 1)])


def to_columns(rows):
    return [[row[i] for row in rows] for i in range(3)]


def round_trip(scorer, use_pickle):
    return pickle.loads(pickle.dumps(scorer)) if use_pickle else ss.from_dict(json.loads(json.dumps(scorer.to_dict())))


class ScorerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.total, self.groups = ss.Accumulator(CORE_METRICS, n_features=1), ss.Grouped(CORE_METRICS, n_features=1)
        self.window = ss.Rolling(CORE_METRICS, WINDOW_SIZE, n_features=1)
        self.rows = []

    @rule(row=valid_rows)
    def update(self, row):
        self.total.update(*row)
        self.window.update(*row)
        self.groups.update(row[0] > 1, *row)
        self.rows.append(row)

    @rule(batch=st.lists(valid_rows, max_size=8), use_merge=st.booleans())
    def add_batch(self, batch, use_merge):
        y, p, w = to_columns(batch)
        total = ss.Accumulator(CORE_METRICS, n_features=1) if use_merge else self.total
        groups = ss.Grouped(CORE_METRICS, n_features=1) if use_merge else self.groups
        total.update_many(y, p, w)
        groups.update_many([value > 1 for value in y], y, p, w)
        self.window.curve(y, p, w=w)
        if use_merge:
            self.total, self.groups = total.merge(self.total), self.groups + groups
        self.rows += batch

    @rule(batch=st.lists(valid_rows, max_size=3), invalid_row=invalid_rows)
    def reject_invalid_row(self, batch, invalid_row):
        for scorer, key in ((self.total, []), (self.window, []), (self.groups, [True])):
            with pytest.raises(ss.BadRow):
                scorer.update(*key, *invalid_row)
            with pytest.raises(ss.BadRow):
                scorer.update_many(*[key * (len(batch) + 1)] * len(key), *to_columns([*batch, invalid_row]))

    @rule(use_pickle=st.booleans())
    def reload_state(self, use_pickle):
        self.total, self.groups, self.window = (
            round_trip(scorer, use_pickle) for scorer in (self.total, self.groups, self.window)
        )

    @invariant()
    def check_exact_results(self):
        weighted_rows = [row for row in self.rows if row[2]]
        assert_close(self.total.result(), compute_exact_metrics(*to_columns(weighted_rows)))
        assert_close(self.window.result(), compute_exact_metrics(*to_columns(weighted_rows[-WINDOW_SIZE:])))
        for key in {row[0] > 1 for row in weighted_rows}:
            assert_close(
                self.groups[key].result(),
                compute_exact_metrics(*to_columns([row for row in weighted_rows if (row[0] > 1) == key])),
            )


class TimelineComparisonMachine(RuleBasedStateMachine):
    """A `Timeline`, with key and timestamp derived from each row's values, and a `Comparison`."""

    def __init__(self):
        super().__init__()
        self.scorers, self.rows = self.create_scorers(), []

    def create_scorers(self):
        return ss.Timeline(CORE_METRICS, n_features=1, step="1h", by="high"), ss.Comparison(
            ["p", "y"], CORE_METRICS, n_features=1
        )

    def update_scorers(self, scorers, batch):
        y, p, w = to_columns(batch)
        scorers[0].update_many(y, p, w, t=list(map(get_bucket_time, p)), keys=[value > 1 for value in y])
        scorers[1].update_many(y, {"y": y, "p": p}, w)

    @rule(row=valid_rows)
    def update(self, row):
        y, p, w = row
        self.scorers[0].update(y, p, w, t=get_bucket_time(p), key=y > 1)
        self.scorers[1].update(y, [p, y], w)
        self.rows.append(row)

    @rule(batch=st.lists(valid_rows, max_size=40), use_merge=st.booleans())
    def add_batch(self, batch, use_merge):
        updated = self.create_scorers() if use_merge else self.scorers
        self.update_scorers(updated, batch)
        if use_merge:
            self.scorers = [old + new for old, new in zip(self.scorers, updated, strict=True)]
        self.rows += batch

    @rule(
        batch=st.lists(valid_rows, max_size=3),
        invalid_row=st.sampled_from([(math.nan, 1, 1), (1, 1, -1), (1e200, -1e200, 1)]),
    )
    def reject_invalid_row(self, batch, invalid_row):
        with pytest.raises(ss.BadRow):
            self.update_scorers(self.scorers, [*batch, invalid_row])
        with pytest.raises(ss.BadRow):
            self.scorers[1].update(invalid_row[0], [invalid_row[1], invalid_row[0]], invalid_row[2])

    @rule(use_pickle=st.booleans())
    def reload_state(self, use_pickle):
        self.scorers = [round_trip(scorer, use_pickle) for scorer in self.scorers]

    @invariant()
    def check_exact_results(self):
        (timeline, comparison), weighted_rows = self.scorers, [row for row in self.rows if row[2]]
        first_model = {name: values[0] for name, values in comparison.accumulator.result().items()}
        assert_close(first_model, compute_exact_metrics(*to_columns(weighted_rows)))
        for record in timeline.table():
            bucket_rows = [
                row
                for row in weighted_rows
                if (row[0] > 1, get_bucket_time(row[1])) == (record["high"], record["time"])
            ]
            assert_close({name: record[name] for name in CORE_METRICS}, compute_exact_metrics(*to_columns(bucket_rows)))
        assert timeline.table()["n"].sum() == len(weighted_rows)


def get_bucket_time(prediction):
    return dt.datetime(2026, 1, 1, hash(prediction) % 3)


class RiverAdapterMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.metric, self.rows = river.R2(), []

    @rule(row=valid_rows | st.just((1.0, math.inf, 1.0)))
    def update(self, row):
        self.metric.update(*row)
        self.rows.append(row)

    @rule(batch=st.lists(valid_rows, max_size=8))
    def merge(self, batch):
        other = river.R2()
        other.update_many(*to_columns(batch))
        self.metric.merge(other)
        self.rows += batch

    @precondition(lambda self: self.rows)
    @rule(index=st.integers(0, 100))
    def revert(self, index):
        self.metric.revert(*self.rows.pop(index % len(self.rows)))

    @rule(batch=st.lists(valid_rows, max_size=3))
    def reject_invalid_row(self, batch):
        with pytest.raises(ss.BadRow):
            self.metric.update_many(*to_columns([*batch, (1, 1, -1)]))

    @rule(use_pickle=st.booleans())
    def reload_state(self, use_pickle):
        self.metric = round_trip(self.metric, use_pickle)

    @invariant()
    def check_exact_results(self):
        if any(p == math.inf for _, p, _ in self.rows):
            assert self.metric.get() == -1e300
        else:
            expected = compute_exact_metrics(*to_columns(self.rows))["r2"]
            assert_close({"r2": self.metric.get()}, {"r2": 0 if math.isnan(expected) else expected})


TestScorerMachine, TestTimelineComparisonMachine, TestRiverAdapterMachine = (
    ScorerMachine.TestCase,
    TimelineComparisonMachine.TestCase,
    RiverAdapterMachine.TestCase,
)
TestScorerMachine.settings = TestTimelineComparisonMachine.settings = TestRiverAdapterMachine.settings = settings(
    stateful_step_count=20
)
