"""Scores a file in chunks, with any reader. Run make_predictions.py first."""

import pyarrow.csv

import streamscore as ss

scores = ss.Accumulator(n_features=6)
for chunk in pyarrow.csv.open_csv("predictions.csv", pyarrow.csv.ReadOptions(block_size=4096)):
    scores.update_many(chunk["approval"], chunk["linear"])
print(scores)

# If no per-chunk processing is needed, `score_files` reads the file on all cores.
print(ss.score_files("predictions.csv", true="approval", pred="linear", n_features=6))
