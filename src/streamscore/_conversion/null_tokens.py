"""The text that stands for a missing value in a numeric or timestamp column."""

# In lower case and without surrounding whitespace. `\n` is the lower-case form of MySQL's and Hive's `\N`.
NULL_TOKENS = frozenset(
    {"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing", r"\n", *"-.?"}
)
