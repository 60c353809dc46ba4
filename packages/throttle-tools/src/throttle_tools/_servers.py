"""Reaching the counts of a running server, for a limiter that has the default store."""

import click

from throttle_core import Limiter, MemoryStore
from throttle_host import HostStore

from ._terminal import console, plain

_CHOICE = "throttle.server"

SERVER = click.option(
    "--server",
    metavar="HOST:PORT",
    expose_value=False,
    callback=lambda context, _, address: context.meta.update({_CHOICE: address}),
    help="The server's address, if the app has no store= and is running more than once.",
)


def reach_counts(limiter: Limiter) -> str:
    """Have the limiter use the live counts. If it cannot, return why."""
    store, wanted = limiter.store, click.get_current_context().meta.get(_CHOICE)
    if not isinstance(store, HostStore):
        if wanted is not None:
            raise click.UsageError("this limiter has a store= of its own, so leave --server out")
        if isinstance(store, MemoryStore):
            return (
                "this limiter counts in the memory of the app's process, which is out of reach "
                "from here: leave store= out, or use Redis, PostgreSQL or SQLite"
            )
    elif store.server is None:
        if not (running := store.list_servers()):
            return (
                "no running server has used this limiter yet. Run the command on the server's "
                "host or in its container, as the app's user, and name the app as the server does"
            )
        store.attach(address := _choose(running, wanted))
        console(stderr=True).print(plain(f"Server: {address}"))
    return ""


def require_counts(limiter: Limiter) -> None:
    if reason := reach_counts(limiter):
        raise click.ClickException(reason)


def _choose(running: list[str], wanted: str | None) -> str:
    found = running
    if wanted is not None:
        address = wanted.strip().rpartition("://")[2].rstrip("/")
        # People write localhost:8000 for a server that listens on 0.0.0.0:8000.
        found = [each for each in running if address in (each, each.removeprefix("unix:"))] or [
            each for each in running if each.rpartition(":")[2] == address.rpartition(":")[2]
        ]
    if len(found) != 1:
        cause = "several servers run this app" if found else f"no server is at {wanted!r}"
        raise click.ClickException(f"{cause}: use --server with one of {', '.join(running)}")
    return found[0]
