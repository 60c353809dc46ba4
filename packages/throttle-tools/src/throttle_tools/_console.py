"""The command that serves the web console."""

from contextlib import suppress
from functools import partial
from typing import Any

import click

from throttle_core.views import Site

from ._loading import App, load_app, load_rule
from ._servers import SERVER, require_counts
from ._terminal import say


@click.command()
@click.argument("app")
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=0,
    help="The port on 127.0.0.1. The default is any free one.",
)
@click.option(
    "--rule",
    "rules",
    metavar="RULE",
    multiple=True,
    help="A Rule that only the app's code charges, as module:attribute. Repeat it for each.",
)
@click.option("--read-only", is_flag=True, help="Remove the actions.")
@SERVER
def console(app: str, port: int, rules: tuple[str, ...], read_only: bool) -> None:
    """Serve the web console on this machine, and print its URL.

    APP is your app or limiter, as module:attribute. This needs throttle-console.
    """
    try:
        from throttle_console import ConsoleServer
    except ImportError:
        raise click.ClickException(
            'reinstall throttle from its clone or git URL, with its "console" extra'
        ) from None
    loaded = load_app(app)
    require_counts(loaded.limiter)
    try:
        server = ConsoleServer(
            loaded.site or Site({"limiter": loaded.limiter}),
            port,
            read_only=read_only,
            rules=[load_rule(each, loaded) for each in rules],
        )
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {error.strerror}") from None
    server.set_app(partial(_serve_in_context, loaded, server.get_app()))
    with server, suppress(KeyboardInterrupt):
        say(f"The console is at {server.url}", "bold")
        say("Whoever has this URL on this machine can use it. Ctrl-C stops it.")
        server.serve_forever()


def _serve_in_context(app: App, serve: Any, *arguments: Any) -> Any:
    """Each request has a thread of its own, and must not see an earlier one's database session."""
    with app.open_context():
        return serve(*arguments)
