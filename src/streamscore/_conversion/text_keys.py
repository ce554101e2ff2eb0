"""Normalizes the keys of text files, which are often typed or pasted by hand."""

import unicodedata


def normalize_text_key(key: str) -> str | None:
    """Normalize Unicode and whitespace, so that keys which display identically are equal. An empty key is null."""
    if not key.isascii():
        key = unicodedata.normalize("NFC", key).replace("\u00a0", " ")
    return key.rstrip("\0").strip() or None
