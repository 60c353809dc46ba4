"""RESP2, Redis's wire format, for the few commands and replies that the store uses.

redis-py's packer and parsers are tied to its connections, and cost several times as much.
"""

from collections.abc import Callable
from typing import Any

from redis import exceptions
from redis.connection import DefaultParser

BULK = b"$%d\r\n%b\r\n"
PING = b"*1\r\n$4\r\nPING\r\n"
READ_SIZE = 65536
_parse_error: Callable[[str], Exception] = DefaultParser.parse_error
# Before version 6, only the parser of redis-py's cluster client knows these.
_CLUSTER_ERRORS: dict[str, Callable[[str], Exception]] = {
    "ASK": exceptions.AskError,
    "MOVED": exceptions.MovedError,
    "TRYAGAIN": exceptions.TryAgainError,
    "CROSSSLOT": exceptions.ClusterCrossSlotError,
    "CLUSTERDOWN": exceptions.ClusterDownError,
    "MASTERDOWN": exceptions.MasterDownError,
}


class IncompleteReply(Exception):
    """More bytes have to arrive before the reply can be read."""


def command(*words: bytes, words_to_follow: int = 0) -> bytes:
    """Pack a command, or the start of a command whose caller appends the other words."""
    packed = [BULK % (len(word), word) for word in words]
    return b"*%d\r\n%b" % (len(words) + words_to_follow, b"".join(packed))


def read_replies(data: bytes, position: int, count: int) -> tuple[list[Any], int]:
    """Read `count` replies from a position, and return them with the position after the last.

    An error reply is returned as redis-py's exception for it. An error that makes the connection
    useless, such as a missing password, is raised.
    """
    replies = []
    for _ in range(count):
        line_end = data.find(b"\r\n", position)
        if line_end < 0:
            raise IncompleteReply
        kind, line = data[position : position + 1], data[position + 1 : line_end]
        position = line_end + 2
        reply: Any
        if kind in b"$*" and line == b"-1":
            reply = None
        elif kind == b"$":
            end = position + int(line)
            reply, position = data[position:end], end + 2
            if position > len(data):
                raise IncompleteReply
        elif kind == b"*":
            reply, position = read_replies(data, position, int(line))
        elif kind == b":":
            reply = int(line)
        elif kind == b"+":
            reply = line
        elif kind == b"-":
            text = line.decode(errors="replace")
            code, _, rest = text.partition(" ")
            reply = _CLUSTER_ERRORS[code](rest) if code in _CLUSTER_ERRORS else _parse_error(text)
            if isinstance(reply, exceptions.ConnectionError) and code != "LOADING":
                raise reply
        else:
            raise exceptions.ConnectionError(
                f"its reply is not in the Redis protocol: {(kind + line)[:40]!r}"
            )
        replies.append(reply)
    return replies, position
