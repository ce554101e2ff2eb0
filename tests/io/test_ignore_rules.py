"""A name alone does not make a file with rows a non-data file."""

import contextlib
import sqlite3

import polars as pl
import pytest
from support.cli import write_file
from support.paths import PROJECT_ROOT

import streamscore as ss

NAMES = ["wall-street-journal", "sales.MD", "sales.py", "license", "README.txt", "a.crc", "a.html", "a.db"]


def count_rows(bucket, **options):
    """Return the row counts of the directory, of a pattern, of its shell expansion and of the object store."""
    sources = [bucket, bucket / "*", sorted(bucket.glob("[!.]*")), "s3://bucket"]
    return {ss.score(source, "y", "p", **options).n for source in sources}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("content", ["y,p\n3,5\n", '{"y": 3, "p": 5}\n', None], ids=["csv", "json", "parquet"])
def test_file_with_rows_is_scored_whatever_its_name(bucket, name, content):
    write_file(bucket / "a.csv", "y,p\n1,2\n")
    if content:
        write_file(bucket / name, content)
    else:
        pl.DataFrame({"y": [3], "p": [5]}).write_parquet(bucket / name)
    assert count_rows(bucket) == {2}


def test_headerless_log_is_scored(bucket):
    write_file(bucket / "a.csv", "1,2\n")
    write_file(bucket / "a.log", "3,5\n")
    write_file(bucket / "README.md", "Predictions, by day\n")
    assert count_rows(bucket, names="y,p") == {2}


def test_documents_are_ignored_silently(bucket, caplog):
    write_file(bucket / "a.csv", "y,p\n1,2\n")
    write_file(bucket / "README.md", "y and p\nare the columns\n")
    write_file(bucket / "table.md", "| y | p |\n|---|---|\n| 1 | 2 |\n")
    write_file(bucket / "train.py", "y = 1\np = 2\n")
    write_file(bucket / "notebook.ipynb", '{\n "cells": []\n}\n')
    write_file(bucket / "plot.png", (PROJECT_ROOT / "docs" / "report.png").read_bytes())
    ss.score(bucket / "a.csv", "y", "p").report(bucket / "report.html")
    assert (count_rows(bucket), caplog.messages) == ({1}, [])


@pytest.mark.parametrize("name", ["_started_jobs", ".gitlab", ".sales.md"])
def test_hidden_file_with_rows_is_reported(bucket, caplog, name):
    write_file(bucket / "a.csv", "y,p\n1,2\n")
    write_file(bucket / name, "y,p\n3,5\n")
    assert ss.score(bucket, "y", "p").n == 1
    assert f"{name}' (hidden)" in caplog.text


def test_sqlite_journal_is_ignored(bucket, tmp_path):
    write_file(bucket / "a.csv", "y,p\n1,2\n")
    with contextlib.closing(sqlite3.connect(tmp_path / "progress")) as connection:
        connection.execute("create table t (x)")
        connection.execute("insert into t values (1)")
        write_file(bucket / "progress-journal", (tmp_path / "progress-journal").read_bytes())
    assert count_rows(bucket) == {1}
