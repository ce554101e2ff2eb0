"""Two causes give two slices, and not the many pairs that overlap them."""

import numpy as np
import pandas as pd
import pytest

import streamscore as ss

FEATURES = ["region", ss.Bins("distance", edges=[2, 4, 6, 9, 12, 15, 20]), "vehicle", "items"]
EXPECTED = ["distance>15, vehicle=bike", "region=west"]


def make_deliveries(seed, row_count, west_share, bike_scale):
    rng = np.random.default_rng(seed)
    region = rng.choice(["west", "east", "north", "south"], row_count, p=[west_share, *[(1 - west_share) / 3] * 3])
    frame = pd.DataFrame({"y": 0, "region": region, "distance": rng.gamma(2, 4, row_count)})
    frame["vehicle"], frame["items"] = rng.choice(["bike", "car", "van"], row_count), rng.integers(1, 8, row_count)
    is_far_bike = (frame["distance"] > 15) & (frame["vehicle"] == "bike")
    scales = np.where(region == "west", 1.6, 1) * np.where(is_far_bike, bike_scale, 1)
    return frame.assign(old=rng.normal(0, 3, row_count), new=rng.normal(0, 2 * scales))


@pytest.mark.parametrize("row_count", [20_000, 500_000])
@pytest.mark.parametrize("seed", [0, 2, 4])
def test_each_cause_is_reported_once(seed, row_count):
    was = ss.diagnose_errors(make_deliveries(seed, row_count, 0.2, 1), "y", ["old", "new"], features=FEATURES)
    now = ss.diagnose_errors(make_deliveries(seed + 1, row_count, 0.35, 4), "y", ["old", "new"], like=was)
    for table in (now.find_weak_slices(), now.find_model_differences(), now.explain_change(was)):
        assert sorted(table["slice"]) == EXPECTED
