"""Which columns become features, how they are binned, and the limits on both."""

import datetime as dt
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.diagnostic_samples import FEATURES, make_log

import streamscore as ss
from streamscore._io import text_splits

LOG = make_log()


def get_slice_counts(values, name="x", **options):
    rows = {"y": np.zeros(len(values)), "p": np.ones(len(values)), name: values}
    table = ss.diagnose_errors(rows, "y", "p", **options).get_slices()
    return dict(zip(table["value"], table["n"].tolist(), strict=True))


def test_default_features_are_the_columns_without_a_role():
    frame = LOG.assign(index=LOG.index, tags=[["a"]] * len(LOG))
    diagnostics = ss.diagnose_errors(frame, "y", ["old", "new"], weight="w")
    assert list(diagnostics.features) == FEATURES
    notes = ("Left out as row ids: order, index.", "Left out as of an unusable type: tags.")
    assert diagnostics.get_slices().notes == tuple(diagnostics.find_weak_slices().notes[1:]) == notes


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, False, True, None], {"False": 1, "True": 2, None: 1}),
        ([10, 9, 9.5, 9, float("nan")], {"9": 2, "9.5": 1, "10": 1, None: 1}),
        ([decimal.Decimal("1.5"), decimal.Decimal(2)], {"1.5": 1, "2": 1}),
        (["10", "9", "9"], {"9": 2, "10": 1}),
        (["01234", "1234"], {"01234": 1, "1234": 1}),
        (pd.Categorical([3, 1, 3]), {"1": 1, "3": 2}),
        ([None, None], {None: 2}),
        ([dt.date(2026, 1, 1), dt.date(2026, 1, 2)], {"(-inf, 2026-01-02)": 1, "[2026-01-02, inf)": 1}),
    ],
)
def test_few_values_have_a_slice_each(values, expected):
    assert list(get_slice_counts(values).items()) == list(expected.items())


def test_infinite_numbers_fall_in_the_outer_bins():
    values = np.array([-np.inf, *np.linspace(0, 1, 998), np.inf])
    counts = get_slice_counts(values)
    assert (len(counts), sum(counts.values()), None in counts) == (16, 1000, False)


def test_rare_texts_are_pooled():
    values = [f"t{index}" for index in range(62)] * 9 + [f"rare{index}" for index in range(40)]
    assert get_slice_counts(values) == {f"t{index}": 9 for index in range(62)} | {"(other)": 40}


@pytest.mark.parametrize(("name", "options"), [("store_id", {}), ("storeId", {}), ("store", {"by": "store"})])
def test_numeric_keys_are_not_cut_into_ranges(name, options):
    assert get_slice_counts(np.arange(300) % 30, name, **options) == {str(index): 10 for index in range(30)}


def test_edges_of_sorted_file_come_from_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(text_splits, "SPLIT_BYTES", 3000)
    values = np.sort(np.random.default_rng(0).lognormal(size=100_000))
    pl.DataFrame({"y": 0, "p": 1, "x": values}).write_csv(tmp_path / "sorted.csv")
    counts = ss.diagnose_errors(tmp_path / "sorted.csv", "y", "p").get_slices()["n"]
    assert counts == pytest.approx([100_000 / 16] * 16, rel=0.5)


def test_file_dialects_give_the_same_slices(tmp_path):
    frame = LOG.drop(columns=["w", "old"])
    frame.to_csv(tmp_path / "plain.csv", index=False)
    frame.to_csv(tmp_path / "european.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S")
    frame.to_csv(tmp_path / "american.csv", index=False, sep="\t", na_rep="NA", date_format="%m/%d/%Y %H:%M:%S")
    expected = ss.diagnose_errors(frame, "y", "new", features=FEATURES[1:]).get_slices()
    for path in tmp_path.iterdir():
        assert list(ss.diagnose_errors(path, "y", "new", features=FEATURES[1:]).get_slices()) == list(expected), path


def test_wide_table_keeps_the_columns_most_related_to_the_error():
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(size=4000) for index in range(500)}
    errors = rng.normal(size=4000) * np.where(columns["x417"] > 1, 2, 1)
    diagnostics = ss.diagnose_errors(pl.DataFrame(columns | {"y": 0.0, "p": errors}), "y", "p")
    table = diagnostics.find_weak_slices()
    assert (len(diagnostics.features), len(table), table["slice"][0][:5]) == (32, 1, "x417>")
    assert table.notes[-1].endswith("and 460 more.")


@pytest.mark.parametrize(
    ("column_count", "options", "message"),
    [
        (2001, {}, "2,001 features, over the limit of 2,000; name up to 64"),
        (65, {"features": [f"x{index}" for index in range(65)]}, "65 features, over the limit of 64"),
        (1, {"features": ss.Bins("x0", 63)}, "'x0' has 63 bins, over the limit of 62"),
        (64, {"features": [ss.Bins(f"x{index}", edges=range(61)) for index in range(64)]}, "cells, over the limit"),
        (1, {"features": "absent"}, "absent"),
    ],
)
def test_features_beyond_the_limits_raise(column_count, options, message):
    rows = {name: [0.0, 1.0] for name in ["y", "p", *(f"x{index}" for index in range(column_count))]}
    with pytest.raises(ValueError, match=message):
        ss.diagnose_errors(rows, "y", "p", **options)


def test_named_feature_of_unusable_type_raises():
    with pytest.raises(ValueError, match="'tags' must hold a number, a text or a time"):
        ss.diagnose_errors(pl.DataFrame({"y": [1], "p": [1], "tags": [[1, 2]]}), "y", "p", features="tags")


@pytest.mark.parametrize("row_count", [0, 1, 2, 50])
@pytest.mark.parametrize("columns", [["y", "new"], ["y", "new", *FEATURES]], ids=["no features", "features"])
def test_degenerate_input_reports_nothing(row_count, columns, tmp_path):
    diagnostics = ss.diagnose_errors(LOG[columns][:row_count].assign(new=LOG["y"][:row_count]), "y", "new")
    diagnostics.report(tmp_path / "report.html")
    assert (len(diagnostics.find_weak_slices()), diagnostics.get_calibration()["n"].sum()) == (0, row_count)
    assert len(diagnostics.get_worst_rows(100)) == diagnostics.get_residual_histogram()["n"].sum() == row_count
    assert ss.from_dict(diagnostics.to_dict()).to_dict() == diagnostics.to_dict()


def test_undefined_loss_is_explained():
    frame = LOG.assign(y=LOG["y"].where(LOG.index > 0, 0))
    table = ss.diagnose_errors(frame, "y", "new", metrics="mape").find_weak_slices()
    assert (len(table), table.notes[0].startswith("The mape of new is undefined because")) == (0, True)


def test_bad_row_is_located(tmp_path):
    (tmp_path / "log.csv").write_text("y,p,x\n" + "1,2,3\n" * 50 + "1,oops,3\n")
    with pytest.raises(ValueError, match=r"log\.csv.*line 52.*oops"):
        ss.diagnose_errors(tmp_path / "log.csv", "y", "p")
