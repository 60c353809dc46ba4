"""The console's pages, free of any framework: a `Call` goes in, and a `Response` comes out."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from secrets import token_urlsafe
from typing import Any
from urllib.parse import quote

from throttle_core import ConfigError, Control, Response, Rule, StoreError
from throttle_core.views import Site
from throttle_monitor import Activity, Row, activity, top
from throttle_tools import RuleDescription, describe_rules, describe_store, hide_password

from . import _actions as actions
from ._actions import BadEntry
from ._chart import draw_chart
from ._clients import Client, parse_client
from ._http import LARGEST_FORM, Call, build_url, redirect, respond
from ._rendering import STATIC_FILES, render, serve_file
from ._usage import Inspector, Usage

_PERIODS = {"15m": "15 minutes", "1h": "hour", "24h": "24 hours"}
_RECENT_MINUTES = 5
_PAIR = "login:pair"
_LONGEST_KEY = 3000
"""As it is written in a cookie, of which browsers keep 4,096 bytes."""
_LIKE_AN_ADDRESS = re.compile(r"\d+(\.\d+){3}(/\d*)?")
# Error reporters hide a cookie that has "key" in its name.
_KEY_COOKIE, _NOTICE_COOKIE = "throttle_key", "throttle_notice"

_Context = dict[str, Any]


@dataclass
class _Page:
    """One page, for one request.

    Attributes:
        template: The name of its template.
        url: Where a GET shows it again.
        read: Returns what it shows of the store's contents.
        act: Does the action with this name, and returns the words for it. None if it has no such.
        context: What it shows even while the store is down.
    """

    template: str
    url: str
    read: Callable[[], _Context]
    act: Callable[[str], str | None]
    context: _Context


class Console:
    """The pages for one site. Its calls block, and it is safe to share between threads."""

    def __init__(self, site: Site, rules: Sequence[Rule], read_only: bool) -> None:
        self.site, self._limiter = site, site.limiter
        self._rules, self._read_only = rules, read_only
        self._has_controls = bool(self._limiter.options["controls"])
        self._has_top = bool(re.search(r"\btop\b", str(self._limiter.options["monitor"]).lower()))

    def answer(self, call: Call) -> Response:
        """Serve an operator's request."""
        if call.request.method not in ("GET", "HEAD", "POST"):
            return respond(405, "Use GET or POST.", headers={"Allow": "GET, HEAD, POST"})
        if call.is_from_elsewhere():
            return respond(
                403,
                "The console takes requests only from its own pages. If this came from one, have "
                "your proxy pass the Host header on, with its port, or set X-Forwarded-Host.",
            )
        if call.form is None:
            return respond(413, f"A form may have at most {LARGEST_FORM:,} bytes.")
        if call.page in STATIC_FILES:
            return serve_file(call.page)
        open_page = {
            "": self._open_overview,
            "client": self._open_client,
            "rules": self._open_rules,
            "controls": self._open_controls,
        }.get(call.page)
        if open_page is None:
            return respond(404, "The console has no such page.")
        page = open_page(call)
        try:
            return self._submit(call, page) if call.is_post else self._show(call, page)
        except BadEntry as mistake:
            return self._show(call, page, mistake)

    # What all pages share.

    @cached_property
    def _inspector(self) -> Inspector:
        return Inspector(self.site)

    def _show(self, call: Call, page: _Page, mistake: BadEntry | None = None) -> Response:
        context, failure = {}, ""
        try:
            self._probe_store()
            context = page.read()
        except (StoreError, ConfigError) as error:
            failure = hide_password(str(error)) or "no answer"
        kind, _, notice = call.get_cookie(_NOTICE_COOKIE).partition(":")
        html = render(
            page.template,
            page=call.page,
            here=page.url,
            operator=call.operator,
            now=self._limiter.clock(),
            limiter=self._limiter,
            store=describe_store(self._limiter),
            failure=failure,
            has_top=self._has_top,
            has_controls=self._has_controls,
            can_act=not self._read_only,
            notice=(kind == "done", notice),
            mistake=mistake,
            typed=call.form if mistake else {},
            **{**page.context, **context},
        )
        # An outage is no error of the console's, and a proxy might replace a 503 by its own page.
        headers = call.build_cookie(_NOTICE_COOKIE, "") if notice else None
        return respond(400 if mistake else 200, html, "text/html", headers)

    def _submit(self, call: Call, page: _Page) -> Response:
        """Whatever may have changed something ends in a redirect, so a reload cannot repeat it."""
        if (name := call.get_field("do")) == "look-up":
            return self._look_up(call)
        if self._read_only:
            return respond(403, "This console is read-only.")
        try:
            self._probe_store()
            if (done := page.act(name)) is None:
                return respond(400, "This page has no such action.")
            notice = f"done:{done}"
        except StoreError:
            notice = (
                "failed:The store did not confirm that, so it may not have happened. Check here "
                "once the store is back."
            )
        except ConfigError as error:
            notice = f"failed:Nothing was changed: {hide_password(str(error))[:300]}."
        return redirect(page.url, call.build_cookie(_NOTICE_COOKIE, notice))

    def _probe_store(self) -> None:
        """It writes, because a replica or a Redis that is full answers reads and cannot count."""
        probe = self._limiter.shared("console/probe")
        probe.swap(probe.get(), token_urlsafe(6).encode(), "5s")

    def _list_rules(self, wanted: Container[str | None] | None = None) -> list[RuleDescription]:
        """Rules of one name have one counter, so they are listed as one.

        Only a request shows that an app has a login. So its rules are added if they are `wanted`,
        which by default all are.
        """
        of_login = [each for each in self.site.login_rules if wanted is None or each.name in wanted]
        by_name: dict[str, RuleDescription] = {}
        for each in describe_rules(self.site, [*self._rules, *of_login]):
            if (first := by_name.setdefault(each.rule.name, each)).matches != each.matches:
                by_name[each.rule.name] = first._replace(matches=f"{first.matches}; {each.matches}")
        return list(by_name.values())

    def _list_controls(self) -> list[Control]:
        return self._limiter.controls.list() if self._has_controls else []

    def _read_activity(self, since: str, rule: str | None = None) -> Activity | None:
        return activity(self._limiter, since=since, rule=rule) if self._has_top else None

    # The overview, for all rules or for one.

    def _open_overview(self, call: Call) -> _Page:
        since, name = _choose_period(call, "15m"), call.query.get("rule")
        rules = self._list_rules([name])
        chosen = next((each for each in rules if each.rule.name == name), None)

        def read() -> _Context:
            controls = self._list_controls()
            if (seen := self._read_activity(since, name)) is None:
                return {"seen": None, "controls": controls}
            # The headline is about now, whatever the period.
            lately = activity(self._limiter, since=_RECENT_MINUTES * 60, rule=name)
            return {
                "seen": seen,
                "controls": controls,
                "chart": draw_chart(seen.series),
                "heaviest": _keep_first_of_each_client(seen.clients),
                "most_refused": _sort_by_refusals(seen.clients),
                "lately": lately.total,
                "culprits": _sort_by_refusals(lately.clients),
            }

        def act(action: str) -> str | None:
            if action == "override" and chosen:
                rule = self._inspector.detach(chosen.rule)
                return actions.override(call, self._inspector.limiter, rule, None)
            return self._remove_control(call, action)

        context = {"since": since, "periods": _PERIODS, "minutes": _RECENT_MINUTES}
        context |= {"rules": rules, "name": name, "chosen": chosen}
        return _Page("overview.html", build_url("", rule=name, since=since), read, act, context)

    # One client.

    def _look_up(self, call: Call) -> Response:
        """A key may be a secret, so it goes into a cookie, and the URL only refers to that."""
        if not (text := call.get_field("client")):
            raise BadEntry("client", "Enter an address, a network or a key.")
        if len(quote(text, safe="", errors="replace")) > _LONGEST_KEY:
            raise BadEntry("client", "That is too long for a key. Use the throttle command for it.")
        if (client := parse_client(self.site, text, may_be_network=True)).kind != "key":
            parameter = "network" if client.kind == "network" else "id"
            return redirect(build_url("client", **{parameter: client.text}))
        if _LIKE_AN_ADDRESS.fullmatch(text):
            raise BadEntry("client", "That is not an address. Check its numbers.")
        cookie = call.build_cookie(_KEY_COOKIE, f"{(reference := token_urlsafe(6))}:{text}")
        return redirect(build_url("client", lookup=reference), cookie)

    def _open_client(self, call: Call) -> _Page:
        text, network, wanted = map(call.query.get, ("id", "network", "lookup"))
        url = build_url("client", id=text, network=network, lookup=wanted)
        is_public = bool(network or text)
        reference, _, key = call.get_cookie(_KEY_COOKIE).partition(":")
        # After another lookup, an older tab must not show the new client, or act on it.
        if not (named := network or text or (key if reference == wanted else "")):
            return _Page("lookup.html", url, dict, _refuse_to_act, {"has_expired": bool(wanted)})

        def read() -> _Context:
            client, usages, rows, is_shown = self._find_client(named, is_public, bool(network))
            controls = self._list_controls()
            return {
                "client": client,
                "title": client.text if is_shown else client.digest,
                "is_shown": is_shown,
                "usages": usages,
                "controls": client.select_controls(controls),
                "listed": self._inspector.find_list(client),
                "rows": client.select_rows(rows),
                "neighbours": client.select_neighbours(rows),
                "unread": self._select_unread(client, usages, rows),
                "may_be_locked_out": self._may_be_locked_out(client, usages),
                "can_block": _can_block(client, usages),
            }

        def act(action: str) -> str | None:
            client, usages, _, _ = self._find_client(named, is_public, bool(network))
            if action == "reset":
                return actions.reset(call, self._inspector.limiter, usages)
            if action == "block" and _can_block(client, usages):
                own_address = self.site.address_of(call.request)
                return actions.block(call, self._limiter, client, own_address)
            if action == "allow" and client.kind != "digest":
                return actions.allow(call, self._limiter, client)
            if action == "override":
                for each in usages:
                    if each.rule.name == call.get_field("rule") and not each.is_shared:
                        return actions.override(call, self._inspector.limiter, each.rule, each.key)
                raise BadEntry("rule", "Choose one of these rules.")
            return self._remove_control(call, action)

        return _Page("client.html", url, read, act, {})

    def _find_client(
        self, text: str, is_public: bool, may_be_network: bool
    ) -> tuple[Client, list[Usage], list[Row], bool]:
        """Return the client, its usage, everybody's rows, and whether its key may be shown."""
        if self._has_controls:
            self._inspector.limiter.controls.list()  # So that an override shows at once.
        rules, rows = self._list_rules(), top(self._limiter, since="24h") if self._has_top else []
        client = parse_client(self.site, text, may_be_network)
        client = self._inspector.resolve_commas(client, text, rules)
        usages = self._inspector.list_usage(client, rules, rows)
        aliases = (q.client for each in usages if not each.is_shared for q in each.quotas)
        client = replace(client, aliases=tuple(aliases))
        if is_public or _may_be_shown(usages):
            return client, usages, rows, True
        # An action under a rule that shows its keys would put this one in the history.
        return client, [each.hide_key() for each in usages], rows, False

    def _select_unread(self, client: Client, usages: list[Usage], rows: list[Row]) -> list[Row]:
        """Its refusals under counts that could not be read, and so may be refusing it still."""
        read = {each.rule.name for each in self._list_rules()}
        read -= {each.rule.name for each in usages if each.failure}
        return [
            row
            for row in _sort_by_refusals(client.select_rows(rows))
            if row.rule and not (row.rule in read and client.is_named(row.client))
        ]

    def _may_be_locked_out(self, client: Client, usages: list[Usage]) -> bool:
        """Whether it has failed logins, and their counts by name and address cannot be found."""
        if isinstance(client.key, tuple) or _PAIR not in (r.name for r in self.site.login_rules):
            return False
        has_failed = any(each.is_login and each.is_counted for each in usages)
        return has_failed and not any(each.address for each in usages)

    # The rules, and the controls.

    def _open_rules(self, call: Call) -> _Page:
        since = _choose_period(call, "1h")

        def read() -> _Context:
            controls = self._list_controls()
            rules = self._list_rules(seen.rules if (seen := self._read_activity(since)) else ())
            return {"seen": seen, "controls": controls, "rules": rules}

        context = {"since": since, "periods": _PERIODS, "rules": self._list_rules(())}
        return _Page("rules.html", build_url("rules", since=since), read, lambda _: None, context)

    def _open_controls(self, call: Call) -> _Page:
        def read() -> _Context:
            controls = self._list_controls()
            return {"controls": controls, "history": self._limiter.controls.history()}

        return _Page("controls.html", "controls", read, lambda a: self._remove_control(call, a), {})

    def _remove_control(self, call: Call, action: str) -> str | None:
        return actions.remove(call, self._limiter) if action == "remove" else None


def _choose_period(call: Call, default: str) -> str:
    return since if (since := call.query.get("since", "")) in _PERIODS else default


def _keep_first_of_each_client(rows: Iterable[Row]) -> list[Row]:
    """One request may be counted under several rules, so a client's rows cannot be added up."""
    first: dict[str, Row] = {}
    for row in rows:
        first.setdefault(row.client, row)
    return list(first.values())


def _sort_by_refusals(rows: Iterable[Row]) -> list[Row]:
    return sorted((row for row in rows if row.refused), key=lambda row: -row.refused)


def _may_be_shown(usages: Sequence[Usage]) -> bool:
    """Whether monitors show this key. While nothing is counted, any rule might be its own."""
    own = [each for each in usages if not each.is_shared]
    if counted := [each for each in own if each.is_counted]:
        return any(each.shows_key and not each.is_login for each in counted)
    return bool(own) and all(each.shows_key for each in own)


def _can_block(client: Client, usages: Sequence[Usage]) -> bool:
    """A login counts a name in other spellings and with addresses, which its block would miss."""
    counted = [each for each in usages if each.is_counted and not each.is_shared]
    is_account = client.kind == "key" and counted and all(each.is_login for each in counted)
    return client.kind != "digest" and not is_account


def _refuse_to_act(action: str) -> str:
    raise ConfigError("this lookup has ended, so look the client up again")
