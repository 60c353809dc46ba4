"""The monitors "top", "prometheus" and "opentelemetry", and the calls that read "top"."""

from ._activity import Activity, Totals, activity
from ._query import Row, top

__all__ = ["Activity", "Row", "Totals", "activity", "top"]
