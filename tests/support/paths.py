"""Locations in the repository, independent of the directory of the test that uses them."""

from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
PROJECT_ROOT = TESTS_DIRECTORY.parent
SAVED_STATES_DIRECTORY = TESTS_DIRECTORY / "saved"
