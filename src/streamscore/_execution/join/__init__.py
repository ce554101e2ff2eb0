"""A hash join of predictions and labels on their ids. The labels are the build side; the predictions are streamed."""
