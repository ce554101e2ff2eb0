"""A key column of delimited text, whose numbers are in the file's number format."""

from collections.abc import Callable

from streamscore._conversion.key_columns import NormalizedStringColumn


class CsvColumn(NormalizedStringColumn):
    """A string column with what is known of its file's decimal separator.

    Attributes:
        decimal: The decimal separator, if the other character is known to be the thousands separator.
        observed_decimal: The decimal separator that the numeric columns have shown so far.
        delimiter: The field delimiter.
    """

    def __init__(
        self,
        column: object,
        normalize: Callable[[str], str | None],
        decimal: str | None,
        observed_decimal: str | None,
        delimiter: str,
    ) -> None:
        super().__init__(column, normalize)
        self.decimal, self.observed_decimal, self.delimiter = decimal, observed_decimal, delimiter
