"""Predictions of several models for the comparison tests."""

import numpy as np
import pandas as pd


def make_model_predictions(seed, row_count):
    """Return the targets and a frame of predictions by models b, a and c; a has the least noise and c the most."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=row_count) + 1e6
    noise_scales = {"b": 1.1, "a": 1, "c": 2}
    return y, pd.DataFrame({name: y + rng.normal(size=row_count) * scale for name, scale in noise_scales.items()})
