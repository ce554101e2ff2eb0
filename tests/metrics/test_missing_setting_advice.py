"""A scorer that lacks a metric's setting gives advice that works."""

import pytest

import streamscore as ss
from streamscore import river


@pytest.mark.parametrize("name", ["coverage:0.9", "crps", "mase"])
@pytest.mark.parametrize("scorer_class", [ss.Rolling, river.Rolling, river.Fading, river.Metric])
def test_forecast_metric_error_suggests_timeline(scorer_class, name):
    with pytest.raises(ValueError, match="Timeline") as raised:
        scorer_class(name, 100)
    assert "quantiles=" not in str(raised.value)


def test_river_window_error_suggests_adapter_with_n_features():
    with pytest.raises(ValueError, match=r"Metric\('rse', n_features=...\)"):
        river.Rolling("rse", 100)
    assert river.Rolling(river.Metric("rse", n_features=1), 100).get() == 0
