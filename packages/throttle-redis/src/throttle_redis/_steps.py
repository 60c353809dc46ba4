"""The language between what is said to Redis and how it is sent.

An operation is a generator. It yields steps, and is sent each reply or thrown each error. So the
same routing, redirects and refunds serve both the sync driver and the async one.
"""

import re
from collections.abc import Callable, Generator
from copy import copy
from typing import Any, NamedTuple, TypeVar

from redis import exceptions

from throttle_core import Batch, StoreError

Result = TypeVar("Result")


class Node(NamedTuple):
    """A server. With no port, `host` is the path of a unix socket."""

    host: str
    port: int | None
    is_sentinel: bool = False

    def __str__(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"


LateHandler = Callable[[Any], None]
"""Takes the reply to a call whose caller has timed out or was cancelled, or else a `NotSent`."""

Call = tuple[Node, bytes, int, LateHandler | None]
"""Where to send, the packed commands, how many they are, and who wants a late reply.

The last command's reply is the answer.
"""

Steps = Generator[Call | float, Any, Result]
"""A float asks for a pause of that many seconds."""

Owe = Callable[[Batch, float], None]
"""Has a driver make a batch's releases of slots in the background, until a monotonic time."""

SendRelease = Callable[[Owe, Batch, float], Steps[None]]
"""The operation with which a driver makes one of the releases that it owes."""

AFTER_A_TIMEOUT = 0.2
"""The share of a timeout that is left for what follows a failure: a refund, or another server."""

LONGEST_CLEANUP = 300.0
"""The seconds for which a late reply is waited for, and a release that has not run is retried."""

# A refusal inside a script comes back as a plain error, in words that vary by version.
_ACL_IN_SCRIPT = re.compile(r"ACL failure|user executing the script")
_ARGUMENTS = re.compile(r",? with args beginning with.*", re.DOTALL)
_FULL = re.compile(r"used memory > 'maxmemory'|max number of clients")
_FOR_NOW = (
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.BusyLoadingError,
    exceptions.ClusterDownError,
)
_FOR_NOW_IN_WORDS = re.compile(r"\b(OOM|READONLY|NOREPLICAS|BUSY|MISCONF)\b")
_NO_LUA = re.compile(r"'struct'|unknown command .?eval", re.IGNORECASE)


class NotSent(Exception):
    """Stands for the late reply of a call that was given up on before any server took it."""


def report_not_sent(call: Call) -> None:
    if on_late := call[3]:
        on_late(NotSent())


def note_step(error: Exception, step: Call | float) -> Exception:
    """Note where an error arose: other steps, such as refunds, may follow before it is reported."""
    vars(error)["step"] = step
    return error


def mark_unsent(error: Exception) -> Exception:
    """Note that no connection could be made. The limiter then keeps a release for later."""
    vars(error)["unsent"] = True
    return error


def partial_if(others_work: bool, error: Exception) -> Exception:
    vars(error)["partial"] = others_work
    return error


def out_of_time(timeout: float) -> Exception:
    """Make the error for a step that had only part of the timeout, which shows no outage."""
    return partial_if(True, exceptions.TimeoutError(f"a call took longer than {timeout} s in all"))


def is_partial(error: Exception) -> bool:
    return bool(vars(error).get("partial"))


def is_unsent(error: Exception) -> bool:
    return "unsent" in vars(error)


def is_turned_away(reply: object) -> bool:
    """Whether Redis refused a command for now. A script is refused before it writes anything."""
    return isinstance(reply, _FOR_NOW) or (
        isinstance(reply, exceptions.ResponseError) and bool(_FOR_NOW_IN_WORDS.search(str(reply)))
    )


def copy_error(error: Exception) -> Exception:
    """Give each caller its own error, since a shared traceback would hold another's request."""
    if isinstance(error, exceptions.RedisError):
        return copy(error)
    return exceptions.ConnectionError(f"{type(error).__name__}: {error}")


def store_error(error: Exception, last_step: Call | float, timeout: float) -> StoreError:
    """Name the server, and say plainly what an operator has to mend."""
    step = vars(error).get("step", last_step)
    node = step[0] if isinstance(step, tuple) else None
    # A server that has no AUTH command quotes the password back.
    error.args = tuple(
        _ARGUMENTS.sub("", each) if isinstance(each, str) else each for each in error.args
    )
    hint = ""
    if isinstance(error, exceptions.AuthenticationError):
        hint = "the password or user name is wrong or missing"
        if node and node.is_sentinel:
            hint += " (a Sentinel's goes in ?sentinel_password=)"
    elif isinstance(error, exceptions.NoPermissionError) or _ACL_IN_SCRIPT.search(str(error)):
        hint = "its ACL refuses this user"
    elif isinstance(error, exceptions.OutOfMemoryError):
        hint = "it is out of memory"
    elif isinstance(error, exceptions.ReadOnlyError):
        hint = "it is a read-only replica"
    elif isinstance(error, exceptions.AskError):
        hint = "it is part of a cluster, so the URL should start with redis+cluster://"
    elif "SELECT is not allowed in cluster mode" in str(error):
        hint = "this cluster has only database 0, so end the URL after the ports"
    elif "DB index is out of range" in str(error):
        hint = "it has no such database, so check its databases or cluster-databases setting"
    elif _NO_LUA.search(str(error)):
        hint = "it cannot run the store's script, which needs Lua with the struct library"
    elif not isinstance(error, exceptions.RedisError):
        hint = type(error).__name__
    message = ": ".join(filter(None, [f"Redis at {node}", hint, str(error)]))
    waited = timeout if isinstance(error, exceptions.TimeoutError) else 0
    unsent = is_unsent(error)
    full = isinstance(error, exceptions.OutOfMemoryError) or bool(_FULL.search(message))
    return StoreError(message, waited=waited, partial=is_partial(error), unsent=unsent, full=full)
