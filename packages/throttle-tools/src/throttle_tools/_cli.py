"""The command line, and the command that replays a log."""

import gc
import json
import logging
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import click

from throttle_core import ConfigError, Limiter

from ._console import console
from ._controlling import allow, block, controls, override
from ._listing import rules
from ._loading import load_app
from ._operating import explain, reset, status
from ._reading.logs import Logs
from ._replay import Replay
from ._report import report, sort_with_progress
from ._sandbox import under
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


for command in rules, explain, status, reset, block, allow, override, controls, top, console:
    throttle.add_command(command)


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
