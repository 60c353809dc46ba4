"""Why a request was allowed or refused."""

from enum import StrEnum


class Reason(StrEnum):
    """Each member equals its own name in lower case, so `decision.reason == "ok"` works."""

    OK = "ok"
    SAFELISTED = "safelisted"
    UNLIMITED = "unlimited"
    LIMITED = "limited"
    BANNED = "banned"
    BLOCKED = "blocked"
    STORE_ERROR = "store_error"
