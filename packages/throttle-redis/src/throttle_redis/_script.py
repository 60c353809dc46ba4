"""The Lua script; a batch as its arguments; and its reply as states."""

from functools import lru_cache
from hashlib import sha1
from importlib.resources import files
from struct import Struct

from throttle_core import Batch, Change, ConfigError

from ._resp import BULK, command

# The script knows actions and algorithms by their positions in these tables.
_ACTIONS = ["spend", "check", "settle", "ban", "unban", "strikes", "read"]
_ALGORITHMS = {
    "": "sliding_window",
    "-log": "sliding_log",
    "-bucket": "token_bucket",
    "-fixed": "fixed_window",
    "-calendar": "fixed_window",
    "-places": "slots",
}
_KINDS = {
    action + suffix: (action_code, algorithm_code)
    for action_code, action in enumerate(_ACTIONS)
    for algorithm_code, suffix in enumerate(_ALGORITHMS if action_code < 3 else [""])
}
_CHANGE = Struct("<BBBHdddddd")
_LENGTH = Struct("<d")
_END = Struct("<d2s")  # The time, and the line break that ends the command.
_TIME_SIZE = 8


def _lua(name: str) -> str:
    """Read a file without its comments: a burst that finds the script gone sends it many times."""
    lines = (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8").splitlines()
    return "".join(f"{line}\n" for line in map(str.strip, lines) if not line.startswith("--"))


# Redis makes a script's functions anew for every call, so the algorithms share one function.
_BRANCHES = "".join(
    f"if algorithm == {code} then\n{_lua(name)}end\n"
    for code, name in enumerate(_ALGORITHMS.values())
)
_SOURCE = (
    (_lua("arithmetic") + _lua("apply"))
    .replace("ALGORITHM_FILES\n", _BRANCHES)
    .replace("BAN_FILE\n", _lua("ban"))
    .replace("STRIKES_FILE\n", _lua("strikes"))
    .replace("SEED_FILE\n", _lua("seed"))
    .encode()
)
BY_HASH = b"EVALSHA", sha1(_SOURCE, usedforsecurity=False).hexdigest().encode()
IN_FULL = b"EVAL", _SOURCE
_SWAP = _lua("swap").encode()


def swap_call(key: str, expected: bytes | None, new: bytes, time_to_live: int) -> bytes:
    """Pack a swap. Swaps are rare, so the script is sent whole."""
    return command(b"EVAL", _SWAP, b"1", key.encode(), expected or b"", new, b"%d" % time_to_live)


def script_call(how: tuple[bytes, bytes], batch: Batch) -> bytes:
    """Pack the command that applies a batch. `how` is `BY_HASH` or `IN_FULL`."""
    period_ends = [change.ends(batch.now) if change.ends else 0 for change in batch.changes]
    packed, after_keys = _template(how, tuple(batch.changes), tuple(period_ends))
    for key in map(str.encode, batch.keys):
        packed += BULK % (len(key), key)
    return packed + after_keys + _END.pack(batch.now, b"\r\n")


@lru_cache(maxsize=2048)
def _template(
    how: tuple[bytes, bytes], changes: tuple[Change, ...], period_ends: tuple[int, ...]
) -> tuple[bytes, bytes]:
    """Pack what all clients' calls share: the part before the keys, and from there to the time."""
    rules: dict[str, int] = {}
    argument = b""
    for change, period_end in zip(changes, period_ends, strict=True):
        if change.kind not in _KINDS:
            raise ConfigError(f"unknown kind of change: {change.kind!r}")
        argument += _CHANGE.pack(
            *_KINDS[change.kind],
            change.dry_run,
            rules.setdefault(change.rule, len(rules)),
            change.period,
            change.limit,
            change.capacity,
            len(change.ban_lengths) or change.amount,
            change.window,
            period_end or change.max_delay,  # No algorithm has both.
        )
        argument += b"".join(map(_LENGTH.pack, change.ban_lengths))
    return (
        command(*how, b"%d" % len(changes), words_to_follow=len(changes) + 1),
        b"$%d\r\n%b" % (len(argument) + _TIME_SIZE, argument),
    )


def states_in(reply: bytes) -> list[bytes | None]:
    """Split the script's reply, in which each state follows its length."""
    states = []
    end = 0
    while end < len(reply):
        start = end + 2
        end = start + int.from_bytes(reply[end:start])
        states.append(reply[start:end] or None)
    return states
