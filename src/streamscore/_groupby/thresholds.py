"""The sizes at which grouping changes its method. None depends on the thread count, so neither do the results."""

from streamscore._threads import MIN_ROWS_PER_TASK, get_free_thread_count

SAMPLE_ROWS = 8192  # from which the group count of a batch is estimated

# A batch with up to this many groups is aggregated in row ranges, whose results are merged. More are partitioned.
MAX_RANGE_GROUPS = 1 << 18
MAX_SORTED_RANGE_GROUPS = 1 << 12  # if an aggregate needs the rows sorted by group
MIN_RANGE_ROWS = MIN_ROWS_PER_TASK // 2
RANGE_ROWS_PER_GROUP = 256  # which makes the merge negligible
MIN_RANGE_ROWS_PER_GROUP = 16  # below which the merge costs more than partitioning
MAX_RESCAN_ROWS_PER_GROUP = 32  # up to which a grand total is faster from the rows than from the groups

MIN_LOOKUP_ROWS = 1 << 16  # for each thread that looks up keys in a shared dictionary

PARTITION_COUNT = 128  # as `compute_ranks` requires
MAX_PARTITIONED_VALUES = 10 << 20  # rows times outputs that are partitioned at a time, unless merges would cost more

# Rows that are sorted at a time: enough for efficient blocks in each group, but within the cache.
SORT_ROWS_PER_GROUP, MIN_SORT_ROWS, MAX_SORT_ROWS = 256, 1 << 14, 1 << 18

# A source's batch bypasses partial aggregation if it has enough rows, and too few of them for each group.
MIN_BYPASS_ROWS, MAX_BYPASS_ROWS_PER_GROUP = 4096, 8
# The pending sums of a running total are flushed after this many rows for each group that it had at the last flush.
FLUSH_ROWS_PER_GROUP = 16


def get_partition_count() -> int:
    """Return the number of threads that update one set of groups. It is limited, because each scans all group ids."""
    return min(get_free_thread_count(), 8)
