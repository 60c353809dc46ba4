"""Carries out steps for sync code."""

import os
from functools import partial
from time import sleep
from typing import Any

from redis import exceptions

from ._dialer import Dialers
from ._pool import Pool
from ._steps import FAILURES, Call, Node, Result, Steps, blame, store_error


class BlockingDriver:
    def __init__(self, dialers: Dialers, timeout: float) -> None:
        self._dialers = dialers
        self._timeout = timeout
        self._pid = os.getpid()
        self._pools: dict[Node, Pool] = {}

    def run(self, steps: Steps[Result]) -> Result:
        if self._pid != os.getpid():
            self._pools, self._pid = {}, os.getpid()  # Those were the parent's.
        step: Call | float = 0.0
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
        for pool in list(self._pools.values()):
            pool.close_idle()

    def _call(self, node: Node, packed: bytes, commands: int) -> Any:
        pool = self._pools.get(node) or self._pools.setdefault(
            node, Pool(partial(self._dialers.connection, node, self._timeout))
        )
        connection = pool.take()
        try:
            connection.send_packed_command((packed,), False)
            for _ in range(commands):
                reply = _read(connection)
            if isinstance(reply, exceptions.ReadOnlyError):
                raise reply  # Connect afresh: the name may lead to a new primary by now.
        except BaseException:
            # Its reply may yet come. And what broke it has most likely broken the idle ones.
            connection.disconnect()
            pool.close_idle()
            raise
        pool.give_back(connection)
        if isinstance(reply, exceptions.ResponseError):
            raise reply
        return reply


def _read(connection: Any) -> Any:
    try:
        return connection.read_response()
    except exceptions.ResponseError as error:
        return error
