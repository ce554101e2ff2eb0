"""The cost of matching column names is linear in their count."""

from streamscore._conversion.column_names import match_columns


def test_match_columns_reads_each_name_a_constant_number_of_times():
    calls = []

    class CountedName(str):
        def strip(self):
            calls.append(self)
            return super().strip()

    names = [CountedName(f"p{index}") for index in range(1000)]
    assert list(match_columns(names, names).values()) == list(range(1000))
    assert len(calls) <= 4 * len(names)
