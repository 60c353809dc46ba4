"""The formats that are read with no flag. Those of text are written as nginx's `log_format`.

`variables.py` has the variables that mean something here. Any other is passed over.
"""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

_HOW_TO_GET_TIMES = (
    "log with %(asctime)s in the format (uvicorn: --log-config), or take it from `docker logs -t` "
    "or `journalctl -o short-iso`"
)
_USE_THE_PROXYS = "replay the log of the server or proxy that takes the connections"
_BALANCER = "AWS Application or Classic Load Balancer"


class Format(NamedTuple):
    name: str
    layout: str
    methods: Mapping[str, str | None] = MappingProxyType({})
    """What it writes in place of a method, and the real one; None if that line is no request."""
    escape: str = "%"
    """What stands before the two hex digits of a byte that it has escaped."""
    advice: str = ""
    """The way out, for a line that has no time or no client."""
    arrival: re.Pattern[str] | None = None
    """Finds the time of arrival in `$other_fields`, on the lines that have it."""
    duration_unit: str = ""
    """The unit of a duration that is a whole number, where that is known."""


# The first that fits a line is taken, so one that is like another but stricter comes before it.
TEXT_FORMATS = [
    Format(
        "Hypercorn",
        '$remote_addr_port - - [$time_local] "$request_method $uri $bare_version" $status $bytes'
        "$quoted_headers",
    ),
    Format(
        "Common or Combined Log Format",
        '$hosts[$time_with_zone] "$request" $status $bytes$quoted_headers',
    ),
    Format(
        "Daphne",
        '$remote_addr_port - - [$time_without_zone] "$request" $status $bytes',
        methods={"WSCONNECTING": "GET", "WSCONNECT": None, "WSDISCONNECT": None, "WSREJECT": None},
    ),
    Format("Flask's own server", '$remote_addr - - [$time_local] "$request" $status $bytes'),
    Format(
        "Granian",
        '[$time_iso8601] $remote_addr - "$request_method $uri $server_protocol" $status $duration',
        methods={"-": "GET"},
    ),
    Format(
        "uWSGI",
        "[pid: $pid|app: $app|req: $number] $remote_addr ($user) {$variables} [$time_ctime] "
        "$request_method $request_uri => generated $anything($server_protocol $status)",
    ),
    Format(
        "HAProxy",
        '$remote_addr_port [$time_local] $frontend $backend $timers $status $anything"$request"',
        escape="#",
    ),
    Format(
        "Istio",
        '[$time_iso8601] "$request" $status $flags $details $termination "$failure" $received '
        '$sent $duration $upstream_time "$http_x_forwarded_for" "$http_user_agent" "$id" '
        '"$http_host" "$upstream" $cluster $upstream_local $local $remote_addr_port',
    ),
    Format(
        "Envoy",
        '[$time_iso8601] "$request" $status $flags $received $sent $duration $upstream_time '
        '"$http_x_forwarded_for" "$http_user_agent" "$id" "$http_host" "$upstream"',
        advice="set use_remote_address, so that Envoy logs the client in X-Forwarded-For",
    ),
    # An Application Load Balancer starts with the time of the response, a Classic with the arrival.
    Format(
        _BALANCER,
        "$time_iso8601 app/$balancer $remote_addr_port $target $three_durations $status "
        '$target_status $received $sent "$request" "$http_user_agent"$other_fields',
        arrival=re.compile(r'" (?:-|-?\d+) (\d{4}-\d\d-\d\dT[\d:.]+Z)'),
        duration_unit="s",
    ),
    Format(
        _BALANCER,
        "$time_iso8601 $classic_balancer $remote_addr_port $target $taken_in $taken_behind "
        '$taken_out $status $target_status $received $sent "$request" "$http_user_agent"',
    ),
    Format(
        "Heroku's router",
        "at=$level ${other_pairs}method=$request_method "
        "path=$any_quote$target_in_any_quotes$any_quote host=$http_host "
        '${other_pairs}fwd="$http_x_forwarded_for" $other_pairs$connect_and_service '
        "status=$status_if_any",
        advice="replay what `heroku logs` or a log drain gives, with the time before each line",
    ),
    Format(
        "uvicorn",
        '$remote_addr_port - "$request" $status',
        methods={"WebSocket": "GET"},
        advice=_HOW_TO_GET_TIMES,
    ),
    Format(
        "Django's runserver with Daphne",
        "HTTP $request_method $request_uri $status [$request_time, $remote_addr_port]",
        duration_unit="s",
        advice=_HOW_TO_GET_TIMES,
    ),
    Format("Django's runserver", '[$time_local] "$request" $status $bytes', advice=_USE_THE_PROXYS),
    Format(
        "AWS Network Load Balancer",
        "tls $version $time_iso8601 net/$balancer $listener",
        advice="it logs connections, not requests; replay the log of the server behind it",
    ),
]

# The names of a request's duration in JSON, each with the unit of a bare number, if known.
JSON_DURATIONS = {"duration": "", **{f"duration_{unit}": unit for unit in ("s", "ms", "us", "ns")}}

# For each thing that a request has, the keys that may hold it. With a duration, `time` is that of
# the response.
JSON_FORMATS: dict[str, dict[str, list[str]]] = {
    "Caddy": {
        "time": ["ts"],
        "client": ["request.client_ip", "request.remote_ip", "request.remote_addr"],
        "method": ["request.method"],
        "path": ["request.uri"],
        "request": [],
        "status": ["status"],
        "headers": ["request.headers"],
        "duration": ["duration"],
    },
    "Traefik's JSON": {
        "arrival": ["StartUTC", "StartLocal"],
        "time": ["time"],
        "duration_ns": ["Duration"],
        "client": ["ClientHost"],
        "method": ["RequestMethod"],
        "path": ["RequestPath"],
        "request": [],
        "status": ["DownstreamStatus"],
        "headers": [],
    },
    "Google Cloud Logging": {
        "arrival": ["timestamp"],
        "time": [],
        "client": ["httpRequest.remoteIp"],
        "method": ["httpRequest.requestMethod"],
        "path": ["httpRequest.requestUrl"],
        "request": [],
        "status": ["httpRequest.status"],
        "headers": [],
        "header.user-agent": ["httpRequest.userAgent"],
        "header.referer": ["httpRequest.referer"],
    },
}
