"""Lists the implementations of `Aggregate`."""

from streamscore._aggregates.aggregate import Aggregate
from streamscore._aggregates.jackknife_blocks import JackknifeBlocks
from streamscore._aggregates.keyed_blocks import KeyedBlocks
from streamscore._aggregates.loss_moments import LossMoments
from streamscore._aggregates.moment_aggregate import Moments
from streamscore._aggregates.quantile_sketch import QuantileSketch

# `Moments` must be first. This is also the order of the keys in a saved state, so append new aggregates.
AGGREGATE_TYPES: list[type[Aggregate]] = [Moments, LossMoments, QuantileSketch, JackknifeBlocks, KeyedBlocks]
