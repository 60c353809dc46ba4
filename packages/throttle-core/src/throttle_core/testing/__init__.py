"""Helpers for tests."""

from ._clock import FakeClock

__all__ = ["FakeClock"]
