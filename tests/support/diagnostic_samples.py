"""A log of predictions with features of every kind, and its slices and worst rows from pandas."""

import numpy as np
import pandas as pd
import pytest

FEATURES = ["region", "rooms", "distance", "ts"]


def make_log(row_count=3000, seed=0):
    """`new` has three times its usual error in the west. `region` and `distance` have missing values."""
    rng = np.random.default_rng(seed)
    y, region = rng.gamma(9, 5, row_count), rng.choice(["east", "north", "south", "west"], row_count)
    frame = pd.DataFrame({"order": [f"o{index:06}" for index in rng.permutation(row_count)], "y": y})
    frame["old"] = y + rng.normal(size=row_count)
    frame["new"] = y + rng.normal(size=row_count) * np.where(region == "west", 3, 1)
    frame["w"], frame["region"], frame["rooms"] = rng.uniform(1, 3, row_count), region, rng.integers(1, 6, row_count)
    frame["distance"] = rng.gamma(2, 4, row_count)
    frame["ts"] = np.datetime64("2026-03-01", "us") + np.sort(rng.integers(0, 90 * 86400, row_count)).astype("m8[s]")
    frame.loc[3::50, "distance"] = None
    frame.loc[7::90, "region"] = None
    return frame


def select_slice(frame, feature, label):
    """Return the rows that the `label` of one value or bin describes."""
    column = frame[feature]
    if label is None:
        return frame[column.isna()]
    if label[0] not in "([":
        return frame[column == (float(label) if pd.api.types.is_numeric_dtype(column) else label)]
    low, high = label[1:-1].split(", ")
    if pd.api.types.is_numeric_dtype(column):
        return frame[(column > float(low)) & (column <= float(high))]
    return frame[column.notna() & (low == "-inf" or column >= low) & (high == "inf" or column < high)]


def assert_slices_match(diagnostics, frame, weight=None, features=FEATURES):
    """Check that each feature's slices partition the scored rows, and that they have the metrics that pandas gives."""
    table = diagnostics.get_slices()
    assert list(dict.fromkeys(table["feature"])) == features
    row_counts = {}
    for row in table:
        rows = select_slice(frame, row["feature"], row["value"]).dropna(subset=["y", row["pred"]])
        errors, weights = rows[row["pred"]] - rows["y"], rows[weight] if weight else None
        expected = [np.average(values, weights=weights) for values in (errors.abs(), errors**2, errors)]
        assert row["n"] == len(rows), row
        assert [row["mae"], row["rmse"] ** 2, row["bias"]] == pytest.approx(expected, rel=1e-11, abs=1e-13), row
        row_counts.setdefault((row["feature"], row["pred"]), []).append(row["n"])
    for (_, model), counts in row_counts.items():
        assert sum(counts) == len(frame.dropna(subset=["y", model]))


def list_worst_rows(frame, pred="new", top=20, column="order"):
    """Return `column`, or the index if it is None, of the rows with the largest errors. Ties follow `column`."""
    ranked = frame.assign(magnitude=-(frame[pred] - frame["y"]).abs()).dropna(subset="magnitude")
    ranked = ranked.sort_values(["magnitude", column] if column else "magnitude", kind="stable")[:top]
    return list(ranked[column] if column else ranked.index)


def assert_diagnosis_matches(diagnostics, frame, features=FEATURES):
    """Check a diagnosis of `new` whose id is `order`."""
    assert_slices_match(diagnostics, frame, features=features)
    assert list(diagnostics.get_worst_rows()["id"]) == list_worst_rows(frame)
    assert diagnostics.find_weak_slices()["slice"] == ["region=west"]
    assert diagnostics.get_calibration()["n"].sum() == diagnostics.get_residual_histogram()["n"].sum() == len(frame)
