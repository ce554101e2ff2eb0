"""Scores shards in separate processes, and merges the returned accumulators."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import streamscore as ss


def score_shard(shard: int) -> ss.Accumulator:
    rng = np.random.default_rng(shard)
    y_true = rng.normal(1e9 + shard, 1, size=1_000_000)
    scores = ss.Accumulator(["mse", "r2"])
    scores.update_many(y_true, y_true + rng.normal(size=len(y_true)))
    return scores


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        shards = list(pool.map(score_shard, range(8)))
    print("mean of the shards' R², which is not the R²:", np.mean([shard.get("r2") for shard in shards]))
    print("merged:", sum(shards))
