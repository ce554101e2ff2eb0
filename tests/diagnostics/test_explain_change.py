"""`explain_change` names the slices that account for a change, and splits it into mix and error."""

import numpy as np
import pandas as pd
import pytest

import streamscore as ss


def make_period(seed, west_share=0.25, west_scale=2.0):
    rng = np.random.default_rng(seed)
    region = rng.choice(["west", "east", "north", "south"], 20_000, p=[west_share, *[(1 - west_share) / 3] * 3])
    errors = rng.normal(size=len(region)) * np.where(region == "west", west_scale, 1)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(len(region)) + seed * len(region), "min")
    return pd.DataFrame({"y": 0, "p": errors, "region": region, "x": rng.normal(size=len(region)), "ts": times})


def explain_periods(current, reference, **options):
    state = ss.diagnose_errors(reference, "y", "p", **options)
    return ss.diagnose_errors(current, "y", "p", like=state).explain_change(state)


@pytest.mark.parametrize(("metric", "power"), [("mae", 1), ("rmse", 2)])
@pytest.mark.parametrize(
    ("change", "cause"),
    [({"west_scale": 3}, "error_effect"), ({"west_scale": 1.3}, "error_effect"), ({"west_share": 0.4}, "mix_effect")],
)
def test_change_is_split_as_kitagawa_does(change, cause, metric, power):
    periods = make_period(1, **change), make_period(0)
    (row,) = explain_periods(*periods, metrics=metric)
    losses = [(frame["p"].abs() ** power, frame["region"] == "west") for frame in periods]
    share, inside, outside, overall = np.transpose(
        [[is_west.mean(), loss[is_west].mean(), loss[~is_west].mean(), loss.mean()] for loss, is_west in losses]
    )
    total = -np.diff(overall ** (1 / power))[0]
    scale = total / (overall[0] - overall[1])
    expected = {
        "share": share[0],
        "value_was": inside[1] ** (1 / power),
        "mix_effect": scale * (share[0] - share[1]) * (inside - outside).mean(),
        "error_effect": scale * share.mean() * (inside[0] - inside[1]),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-10)
    rest_effect = scale * (1 - share.mean()) * (outside[0] - outside[1])
    assert row["change_fraction"] == pytest.approx(1 - rest_effect / total, rel=1e-10)
    assert (row["slice"], row[cause] / total) == ("region=west", pytest.approx(1, abs=0.15))


def test_new_category_is_reported_as_other():
    current = make_period(1)
    current.loc[:1999, "region"], current.loc[:1999, "p"] = "islands", 4 * current["p"][:2000]
    row = next(iter(explain_periods(current.sample(frac=1, random_state=0), make_period(0))))
    assert (row["slice"], row["share"], row["share_was"], row["error_effect"]) == ("region=(other)", 0.1, 0, 0)


def test_unchanged_state_has_no_slices():
    table = explain_periods(make_period(0), make_period(0))
    assert (len(table), "No slice accounts" in table.notes[0]) == (0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "x"}, "features differ, first in 'x'.*like="),
        ({"features": "region", "metrics": "mse"}, "rank by one metric"),
        ({"features": "region", "pred": ["x", "y"]}, r"none of the models \['x', 'y'\]"),
    ],
)
def test_incomparable_reference_raises(options, message):
    reference = ss.diagnose_errors(make_period(0), "y", "p", features="region")
    with pytest.raises(ValueError, match=message):
        ss.diagnose_errors(make_period(1), "y", **{"pred": "p"} | options).explain_change(reference)


def test_reference_of_another_type_raises():
    with pytest.raises(TypeError, match="must be a Diagnostics, not Accumulator"):
        ss.diagnose_errors(make_period(0), "y", "p").explain_change(ss.Accumulator())
