"""The `throttle` command, and the ways of describing a limiter that it shares with the console."""

from ._listing import RuleDescription, describe_rules
from ._loading import copy_limiter
from ._operating import build_probe
from ._probing import describe_store, hide_password
from ._terminal import describe_rate

__all__ = [
    "RuleDescription",
    "build_probe",
    "copy_limiter",
    "describe_rate",
    "describe_rules",
    "describe_store",
    "hide_password",
]
