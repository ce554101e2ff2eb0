"""Rules that identify non-data files. A file that matches no rule is read, so rows are never dropped silently."""

import os
import re

from streamscore._io.compression import open_decompressed
from streamscore._io.file import File
from streamscore._io.splits import READ_ERRORS

# The patterns are compiled on first use, since most commands need few of them.
_COMPRESSION_SUFFIX = r"(\.(gz|zst|bz2|lz4))?"
_MARKER_NAME = r"""(?ix) _success | _(common_)?metadata | _(started|committed)_(vacuum)?\d+ | .*\$folder\$
    | \.ds_store | thumbs\.db | \.git(attributes|ignore|keep|modules) | \..*\.(crc|streamscore\.(tmp|lock))"""
_DOCUMENT_NAME = r"(?i)^(readme|licen[cs]e)(\.txt|\.rst)?$|\.(md|png|pdf|svg|html|crc|py|ipynb|sh|ya?ml|toml)$"
_BACKUP_SUFFIXES = "bak|backup|old|orig|swp|te?mp|part|partial|crdownload|inprogress|_copying_"
_BACKUP_NAME = rf"(?i)(\.({_BACKUP_SUFFIXES}){_COMPRESSION_SUFFIX}|~|^#.*#)$"
_LOG_NAME = rf"(?i)\.log([._-][\d_-]+)?{_COMPRESSION_SUFFIX}$"
# Matches a JSON record or a header. Log messages usually start with a timestamp or a level, and have no delimiter.
_DATA_PREFIX = rb"[\s\0\xef\xbb\xbf\xfe\xff]*(\{|[^\d\[\n:][^\n:]*[,;|\t])"
_SQLITE_JOURNAL_HEADERS = (bytes.fromhex("d9d505f920a163d7"), bytes(8))  # zeros until the journal is synced


def is_hidden(name: str) -> bool:
    """Return whether `name` is hidden by the convention of Spark and pyarrow."""
    return name.startswith((".", "_")) and "=" not in name


def is_marker(name: str) -> bool:
    """Return whether a tool reserves `name` for its own metadata, such as `_SUCCESS`."""
    return bool(re.fullmatch(_MARKER_NAME, name))


def is_document(name: str) -> bool:
    """Return whether `name` suggests a document, an image or a script. Only its content can confirm that."""
    return bool(re.search(_DOCUMENT_NAME, name))


def is_backup(name: str) -> bool:
    """Return whether `name` is that of a backup or a partially written file."""
    return bool(re.search(_BACKUP_NAME, name))


def is_database(name: str) -> bool:
    return name.endswith((".db", ".sqlite", ".sqlite3"))


def is_message_log(file: File) -> bool:
    """Return whether `file` is a log, possibly rotated, that contains messages instead of data rows."""
    if not (file.size and re.search(_LOG_NAME, file.name)):
        return False
    try:
        with file.open() as stream:
            return not re.match(_DATA_PREFIX, open_decompressed(stream).read(4096))
    except READ_ERRORS:
        return False


def is_streamscore_output(file: File) -> bool:
    """Return whether `file` is a saved state, a checkpoint or its journal. A crash can also leave an empty file."""
    suffix, is_journal = os.path.splitext(file.name)[1], file.name.endswith("-journal")
    is_remote = file.filesystem and not is_journal  # each read would cost a request
    if is_remote or file.size is None or suffix in (".csv", ".tsv", ".parquet", ".gz", ".zst"):
        return False
    try:
        with file.open() as stream:
            head = stream.read(72)
    except READ_ERRORS:
        return False
    if is_journal and head.startswith(_SQLITE_JOURNAL_HEADERS):
        return True
    is_checkpoint = head.startswith(b"SQLite format 3") and head[68:] == b"strm"  # SQLite application_id
    return not head or is_checkpoint or head.startswith(b'{"format": "streamscore"')
