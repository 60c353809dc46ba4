"""Helpers for tests. `StoreConformance` needs the extra "testing"."""

from typing import TYPE_CHECKING

from ._isolation import FakeClock, disabled, isolated

__all__ = ["FakeClock", "StoreConformance", "disabled", "isolated"]

if TYPE_CHECKING:
    from ._conformance import StoreConformance
else:

    def __getattr__(name: str) -> type:
        if name != "StoreConformance":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from ._conformance import StoreConformance
        except ModuleNotFoundError as error:
            message = f'StoreConformance needs {error.name}: add throttle\'s "testing" extra'
            raise ImportError(message) from error
        return StoreConformance
