"""Stable import path that pickles reference."""

from streamscore._metrics.custom import custom

__all__ = ["custom"]
