"""Identifies a local file independently of its path."""

import os


def get_inode_key(status: os.stat_result) -> str:
    """Return a key shared by all links to a file, or "" if the file system has no inode numbers."""
    return f"{status.st_dev}:{status.st_ino}" if status.st_ino else ""
