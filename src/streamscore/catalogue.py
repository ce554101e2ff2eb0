"""Stable import path that pickles reference."""

from streamscore._metrics.registry import find

__all__ = ["find"]
