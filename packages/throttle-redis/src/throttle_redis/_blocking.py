"""Carries out steps for sync code, on a pool with a connection for each thread that is calling."""

import os
import select
from collections import defaultdict
from time import sleep
from typing import Any

from redis import exceptions

from ._dialer import Dialers
from ._steps import FAILURES, Node, Result, Steps, blame, store_error


class BlockingDriver:
    def __init__(self, dialers: Dialers, timeout: float) -> None:
        self._dialers = dialers
        self._timeout = timeout
        self._pid = os.getpid()
        # No ceiling: a pool that ran dry would switch the limiter off in a burst.
        self._idle: defaultdict[Node, list[Any]] = defaultdict(list)

    def run(self, steps: Steps[Result]) -> Result:
        if self._pid != os.getpid():
            self._idle, self._pid = defaultdict(list), os.getpid()  # Those were the parent's.
        try:
            step = next(steps)
            while True:
                if isinstance(step, float):
                    sleep(step)
                    step = next(steps)
                    continue
                try:
                    reply = self._call(*step)
                except FAILURES as error:
                    step = steps.throw(blame(error, step))
                else:
                    step = steps.send(reply)
        except StopIteration as done:
            result: Result = done.value
            return result
        except FAILURES as error:
            raise store_error(error, step, self._timeout) from error

    def close(self) -> None:
        idle, self._idle = self._idle, defaultdict(list)
        for connections in list(idle.values()):
            _drop(connections)

    def _call(self, node: Node, packed: bytes, commands: int) -> Any:
        idle = self._idle[node]
        connection = _take(idle) or self._dialers.connection(node, self._timeout)
        try:
            connection.send_packed_command((packed,), False)
            for _ in range(commands):
                reply = _read(connection)
            if isinstance(reply, exceptions.ReadOnlyError):
                raise reply  # Connect afresh: the name may lead to a new primary by now.
        except BaseException:
            # Its reply may yet come. And what broke it has most likely broken the idle ones.
            connection.disconnect()
            _drop(idle)
            raise
        idle.append(connection)
        if isinstance(reply, exceptions.ResponseError):
            raise reply
        return reply


def _take(idle: list[Any]) -> Any:
    """An idle connection that the server has not closed. Once sent, a command cannot be resent."""
    while True:
        try:
            connection = idle.pop()
        except IndexError:
            return None
        if _is_quiet(connection):
            return connection
        connection.disconnect()


def _is_quiet(connection: Any) -> bool:
    # redis-py's can_read() asks the same, with three system calls and an exception.
    if not hasattr(select, "poll"):  # Windows, whose select() has no ceiling on descriptors.
        return not select.select([connection._sock], [], [], 0)[0]
    poller = select.poll()
    poller.register(connection._sock, select.POLLIN)
    return not poller.poll(0)


def _read(connection: Any) -> Any:
    try:
        return connection.read_response()
    except exceptions.ResponseError as error:
        return error


def _drop(idle: list[Any]) -> None:
    while connection := _take(idle):
        connection.disconnect()
