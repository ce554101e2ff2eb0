"""Live monitoring: the join of predictions with late labels, and the detection of changes in their loss."""
