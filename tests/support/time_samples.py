"""Timestamped sample data, and an assertion for result tables."""

import numpy as np
import pandas as pd


def make_events(row_count=3000, start="2023-10-20", days=20, zone="Europe/Berlin", seed=0):
    """Return rows in random time order; the default range spans the end of DST in Europe/Berlin."""
    rng = np.random.default_rng(seed)
    times = pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, days * 86400, row_count), "s")
    y = rng.normal(100, 10, row_count)
    return pd.DataFrame(
        {
            "ts": times.tz_localize("UTC").tz_convert(zone) if zone else times,
            "shop": rng.choice(["north", "south", "west"], row_count),
            "y": y,
            "p": y + rng.normal(size=row_count),
        }
    )


def assert_tables_close(table, expected):
    assert table.columns == expected.columns
    for name in table.columns:
        if table.is_numeric_column(name):
            np.testing.assert_allclose(table[name], expected[name], rtol=1e-12, err_msg=name)
        else:  # compare as strings, which include the UTC offset
            assert list(map(str, table[name])) == list(map(str, expected[name]))
