"""The rate limiter's core: policy, arithmetic, the memory store and the plugin hooks."""

from ._addresses import PRIVATE_NETWORKS
from ._batch import Batch, Change, Outcome, advance
from ._decision import Decision, Quota
from ._errors import ConfigError, StoreError
from ._keys import everyone, header
from ._limiter import Limiter
from ._memory import MemoryStore
from ._options import LimiterOptions
from ._plugins import hookimpl
from ._reason import Reason
from ._request import Headers, Request, RequestInfo
from ._response import Response
from ._rule import Rule
from ._store import Store
from ._wrapping import make_limiter, wrap

__all__ = [
    "PRIVATE_NETWORKS",
    "Batch",
    "Change",
    "ConfigError",
    "Decision",
    "Headers",
    "Limiter",
    "LimiterOptions",
    "MemoryStore",
    "Outcome",
    "Quota",
    "Reason",
    "Request",
    "RequestInfo",
    "Response",
    "Rule",
    "Store",
    "StoreError",
    "advance",
    "everyone",
    "header",
    "hookimpl",
    "make_limiter",
    "wrap",
]
