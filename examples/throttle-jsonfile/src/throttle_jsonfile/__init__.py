import fcntl
import json
from asyncio import to_thread
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from throttle_core import Batch, Outcome, StoreError, advance, hookimpl

Rows = dict[str, tuple[str, int]]  # For each key, its state in hex and when it expires.


@hookimpl
def throttle_open_store(url: str) -> "JsonFileStore | None":
    scheme, _, path = url.partition("://")
    return JsonFileStore(Path(path)) if scheme == "jsonfile" else None


class JsonFileStore:
    def __init__(self, path: Path) -> None:
        self._path = path

    def apply(self, batch: Batch) -> Outcome:
        with self._locked() as rows:
            outcome = advance(batch, _states(rows, batch.keys, batch.now))
            for key, state, ttl in outcome.writes:
                rows[key] = state.hex(), batch.now + ttl
        return outcome

    def get(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        with self._locked() as rows:
            return _states(rows, keys, now)

    def delete(self, keys: Sequence[str]) -> None:
        with self._locked() as rows:
            for key in keys:
                rows.pop(key, None)

    def clear(self, prefix: str) -> None:
        with self._locked() as rows:
            for key in [key for key in rows if key.startswith(prefix)]:
                del rows[key]

    def close(self) -> None:
        """Nothing stays open between calls."""

    async def aapply(self, batch: Batch) -> Outcome:
        return await to_thread(self.apply, batch)

    async def aget(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        return await to_thread(self.get, keys, now)

    async def adelete(self, keys: Sequence[str]) -> None:
        await to_thread(self.delete, keys)

    async def aclear(self, prefix: str) -> None:
        await to_thread(self.clear, prefix)

    async def aclose(self) -> None:
        self.close()

    @contextmanager
    def _locked(self) -> Iterator[Rows]:
        try:
            with self._path.open("a+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)  # It holds off threads and processes alike.
                file.seek(0)
                rows = json.loads(file.read() or "{}")
                yield rows
                file.truncate(0)
                json.dump(rows, file)
        except (OSError, ValueError) as error:
            raise StoreError(f"{self._path}: {error}") from error


def _states(rows: Rows, keys: Sequence[str], now: int) -> list[bytes | None]:
    for key in [key for key, (_, expires) in rows.items() if expires <= now]:
        del rows[key]
    return [bytes.fromhex(rows[key][0]) if key in rows else None for key in keys]
