"""A WSGI body that keeps its request's slots while it is sent, and ends the visit afterwards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._visit import Visit


@dataclass(eq=False)
class HeldBody:
    body: Iterable[bytes]
    visit: "Visit"
    length: int | None

    def __iter__(self) -> Iterator[bytes]:
        visit, sent = self.visit, 0
        try:
            self._resume()
            for chunk in self.body:
                sent += len(chunk)
                if sent == self.length:
                    visit.release()
                visit.pause()
                yield chunk
                self._resume()
        except GeneratorExit:
            raise  # The body may have work left, in its own `close`.
        except BaseException as error:
            try:
                # An app may start its response only when it is iterated.
                if isinstance(error, Exception):
                    visit.finish(500)
            finally:
                visit.release()
            raise
        visit.release()

    def close(self) -> None:
        try:
            if close := getattr(self.body, "close", None):
                self._resume()
                close()
        finally:
            self.visit.release()

    def _resume(self) -> None:
        if self.visit._keeper is not None:
            self.visit._keeper.resume()
