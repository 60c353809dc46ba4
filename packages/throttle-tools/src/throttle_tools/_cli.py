"""The command line."""

import gc
import json
import logging
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import click

from throttle_core import ConfigError, Limiter, RequestInfo

from . import _controlling as controlling
from . import _operating as operating
from ._listing import show_rules
from ._loading import ADDRESS, load_app, load_counter
from ._reading.fields import path_and_query
from ._reading.logs import Logs
from ._replay import Replay
from ._report import report, sort_with_progress
from ._sandbox import under
from ._servers import SERVER
from ._summary import summarise
from ._terminal import plain
from ._top import top


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="throttle-tools")
def throttle() -> None:
    """Inspect and control a live rate limiter, or try limits on an access log.

    Most commands take APP, which is your app or limiter as module:attribute, such as myapp:app. For
    a factory, write 'myapp:create_app()'.
    """


@throttle.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option(
    "--limit",
    "limits",
    metavar="RATE",
    multiple=True,
    help="A rate to try, such as 60/minute. Repeat the option to compare rates.",
)
@click.option(
    "--app", metavar="APP", help="Try the rules of this app or limiter, given as module:attribute."
)
@click.option(
    "--algorithm",
    "algorithms",
    metavar="NAME",
    multiple=True,
    help="The algorithm for every rule, such as sliding-log. Repeat the option to compare.",
)
@click.option(
    "--format",
    "layout",
    metavar="LOG_FORMAT",
    help="The format of a text log, as an nginx log_format or a W3C #Fields: line.",
)
@click.option(
    "--field",
    "fields",
    metavar="NAME=KEY",
    multiple=True,
    help="Read the field NAME from KEY in a JSON log. NAME is time, client, method, path, request, "
    "status, headers, header.Some-Name or duration. To give the duration's unit, write "
    "duration_s, duration_ms, duration_us or duration_ns.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
def replay(
    logs: tuple[str, ...],
    limits: tuple[str, ...],
    app: str | None,
    algorithms: tuple[str, ...],
    layout: str | None,
    fields: tuple[str, ...],
    as_json: bool,
) -> None:
    """Replay an access log to see whom a limit would refuse.

    Each LOG is a server's or a proxy's access log: a text file, a .gz file, or - for standard
    input. Give either --limit or --app.
    """
    if bool(limits) == bool(app):
        raise click.UsageError("give either --limit RATE or --app APP")
    if fields and layout is not None:
        raise click.UsageError("give either --format for text or --field for JSON")
    for rate in filter(str.isdecimal, map(str.strip, limits)):
        raise click.UsageError(f"--limit {rate}: add the period, like {rate}/minute")
    limiters, site = {rate.strip(): Limiter(limit=rate, store="memory://") for rate in limits}, None
    if app:
        loaded = load_app(app)
        limiters, site = {app: loaded.limiter}, loaded.site
    if algorithms:
        copies = [
            (n, under(each, limiter)) for n, limiter in limiters.items() for each in algorithms
        ]
        shows_limit = len(limiters) > 1
        limiters = {f"{n} " * shows_limit + copy.options["algorithm"]: copy for n, copy in copies}
    run, entries = Replay(limiters), Logs(logs, layout, fields)
    gc.freeze()  # Or the collector would walk the whole app again and again.
    logging.disable(logging.WARNING)  # Or a dry run would write a line for each refusal.
    try:
        with redirect_stdout(sys.stderr):
            run.run(sort_with_progress(entries))
    finally:
        logging.disable(logging.NOTSET)
        gc.unfreeze()
    if not run.requests:
        raise click.ClickException("the log is empty")
    summary = summarise(run, entries, site)
    if as_json:
        click.echo(json.dumps(summary))
    else:
        report(summary)


@throttle.command()
@click.argument("app")
@SERVER
def rules(app: str) -> None:
    """List the rules, and check that the store answers.

    APP is your app or limiter, as module:attribute.
    """
    show_rules(load_app(app))


@throttle.command()
@click.argument("app")
@click.argument("method")
@click.argument("path")
@click.option(
    "--ip",
    default="127.0.0.1",
    show_default=True,
    help="The address that connects to the app: the client's, or a proxy's.",
)
@click.option(
    "-H",
    "--header",
    "lines",
    metavar='"NAME: VALUE"',
    multiple=True,
    help="A header of the request. Repeat the option for each header.",
)
@SERVER
def explain(app: str, method: str, path: str, ip: str, lines: tuple[str, ...]) -> None:
    """Show which rules apply to a request, and if it would pass.

    APP is your app or limiter, as module:attribute. METHOD and PATH describe the request, as in GET
    /login. The request is not sent or counted.
    """
    if "/" in method:
        raise click.UsageError("give the method before the path, like GET /login")
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not name or not colon:
            raise click.UsageError(f'-H {line}: write "Name: value"')
        earlier = headers.get(name.lower())
        headers[name.lower()] = value if earlier is None else f"{earlier},{value}"
    path, query = path_and_query(path.strip())
    request = RequestInfo(method.strip().upper(), path, ip.strip(), headers, query, {})
    operating.explain(load_app(app), request)


@throttle.command()
@click.argument("app")
@click.argument("rule")
@click.argument("key", nargs=-1, required=True)
@ADDRESS
@SERVER
def status(app: str, rule: str, key: tuple[str, ...], address: bool) -> None:
    """Show how much of a rule's limit one client has left.

    APP is your app or limiter, as module:attribute. RULE is a rule's name, or a Rule as
    module:attribute. KEY is the client's address or key. For a key that is a tuple, give each part.
    """
    operating.status(*load_counter(app, rule, key, address))


@throttle.command()
@click.argument("app")
@click.argument("rule")
@click.argument("key", nargs=-1, required=True)
@ADDRESS
@SERVER
def reset(app: str, rule: str, key: tuple[str, ...], address: bool) -> None:
    """Clear one client's count and ban under a rule.

    APP is your app or limiter, as module:attribute. RULE is a rule's name, or a Rule as
    module:attribute. KEY is the client's address or key. For a key that is a tuple, give each part.
    """
    operating.reset(*load_counter(app, rule, key, address))


for command in controlling.block, controlling.allow, controlling.override, controlling.controls:
    throttle.add_command(command)
throttle.add_command(top)


def main() -> int:
    try:
        throttle.main(prog_name="throttle", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        return _complain(error.format_message(), error.exit_code)
    except ConfigError as error:
        return _complain(str(error), 1)
    except click.Abort:
        return 130
    except Exception as error:  # Most likely from one of the app's callbacks, so say where.
        origin = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{origin.name} at {Path(origin.filename).name}:{origin.lineno}"
        return _complain(f"{where} raised {type(error).__name__}: {error}", 1)
    return 0


def _complain(message: str, exit_code: int) -> int:
    click.echo(f"throttle: {plain(message)}", err=True)
    return exit_code
