"""A sequential run rejects a JSON field that no record has, as a parallel run does."""

import pytest
from support.cli import COLUMN_OPTIONS, invoke_cli, write_file


@pytest.mark.parametrize("options", ["--by g --every 5", "--pred g --skip-missing --window 5"])
def test_field_absent_from_every_file_raises(tmp_path, options):
    write_file(tmp_path / "a.jsonl", '{"y": 1, "p": 2}\n')
    exit_code, _, errors = invoke_cli("score", tmp_path, *COLUMN_OPTIONS, *options.split())
    assert (exit_code, errors) == (1, [f"Error: {tmp_path / 'a.jsonl'} has no column 'g'"])
    write_file(tmp_path / "b.jsonl", '{"y": 3, "p": 5, "g": 1}\n')
    assert invoke_cli("score", tmp_path, *COLUMN_OPTIONS, *options.split())[0] == 0
