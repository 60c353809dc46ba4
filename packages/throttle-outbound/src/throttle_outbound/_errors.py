"""The exception for a call that did not get its turn."""

from throttle_core import Decision


class WaitTimeout(TimeoutError):
    """A call cannot go within its timeout, or would wait for ever. Nothing was spent.

    Attributes:
        decision: The refusal that held the call up. If the call was in line behind others, this
            is their latest refusal. Pickling keeps the message and leaves the decision out.
    """

    decision: Decision

    def __reduce__(self) -> tuple[type["WaitTimeout"], tuple[object, ...]]:
        """Task queues and process pools pickle exceptions, and a decision cannot be pickled."""
        return type(self), self.args


def build_timeout(message: str, decision: Decision) -> WaitTimeout:
    error = WaitTimeout(message)
    error.decision = decision
    return error
