"""The rate limiter's core: policy, arithmetic, the memory store and the plugin hooks."""

from ._base.errors import ConfigError, StoreError
from ._checking.decision import Decision
from ._controls.document import Action, Control
from ._counting.advance import Outcome, advance
from ._counting.batch import Batch, Change
from ._http.addresses import PRIVATE_NETWORKS
from ._http.headers import Quota
from ._http.request import Headers, Request, RequestInfo
from ._http.response import Reason, Response
from ._limiter import Limiter
from ._options import LimiterOptions
from ._plugins import hookimpl
from ._rules.keys import FromKey, bearer, everyone, from_key, header, param
from ._rules.rule import Rule
from ._stores.memory import MemoryStore
from ._stores.protocol import Store
from ._wrapping import make_limiter, wrap

__all__ = [
    "PRIVATE_NETWORKS",
    "Action",
    "Batch",
    "Change",
    "ConfigError",
    "Control",
    "Decision",
    "FromKey",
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
    "bearer",
    "everyone",
    "from_key",
    "header",
    "hookimpl",
    "make_limiter",
    "param",
    "wrap",
]
