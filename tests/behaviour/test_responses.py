"""The headers on every counted response, and what a refusal holds."""

import json
from decimal import Decimal

import http_sf
import pytest

from throttle_core import ConfigError, Limiter, Response, Rule

from ..support.sites import CLIENT

TOKENS = Rule("5000/day", name="tokens", cost=100)
BROWSER = {"Sec-Fetch-Dest": "document"}


def test_the_default_refusal_is_short_problem_json(open_site):
    site = open_site(limit="1/minute")
    site.get()
    reply = site.get("/<script>", headers={"X-Forwarded-For": "<script>"})
    assert reply.json == {
        "title": "Too Many Requests",
        "status": 429,
        "detail": "Too many requests. Try again in 60 seconds.",
        "retry_after": 60,
    }
    assert dict(reply.headers) == {
        "content-type": "application/problem+json",
        "content-length": str(len(reply.body)),
        "cache-control": "no-store",
        "ratelimit-limit": "1",
        "ratelimit-remaining": "0",
        "ratelimit-reset": "60",
        "retry-after": "60",
    }


def test_a_refused_head_has_the_length_and_no_body(open_site):
    site = open_site(limit="1/minute", on_decision=(seen := []).append)
    site.get()
    assert site.request("HEAD").headers["Content-Length"] == str(len(site.get().body))
    assert seen[1].response.body == b""
    site.request("head")  # A server takes this for some other method, and wants the body.
    assert seen[-1].response.body == seen[2].response.body


@pytest.mark.parametrize("status", [404, 500])
def test_the_apps_errors_carry_the_headers(open_site, status):
    site = open_site(limit="5/minute")
    site.view = lambda decision: status
    assert site.get().figures == (5, 4, 60)


def test_a_header_that_the_app_set_is_kept_and_not_doubled(open_site):
    site = open_site(limit="5/minute")
    site.view = lambda decision: (200, [("RATELIMIT-limit", "77")])
    assert site.get().figures == (77, 4, 60)


def test_headers_come_from_the_least_remaining_then_the_latest_reset(make_site, clock):
    site = make_site(limit="2/second; 3/minute; 3/hour")
    assert site.get().figures == (2, 1, 1)
    clock.advance(5)
    assert site.get().figures == (3, 1, 3595)


def test_a_refusal_names_the_longest_wait(make_site):
    rules = [Rule("1/minute", name="a"), Rule("5/hour", name="b", cost=3)]
    site = make_site(rules=rules, on_decision=(seen := []).append)
    site.get()
    assert site.get().figures == (1, 0, 3600)
    assert (seen[1].rule, seen[1].retry_after) == ("b", 3600)


def test_nothing_counted_means_no_count(open_site):
    site = open_site(rules=[Rule("1/minute", path="/login")], safelist="/health")
    assert [site.get(path).figures for path in ("/", "/health")] == [None, None]
    assert [decision.reason for decision in site.reached] == ["unlimited", "safelisted"]


def test_retry_after_does_not_depend_on_the_style(open_site):
    site = open_site(limit="1/minute", headers=None)
    replies = [site.get(), site.get()]
    assert [(reply.figures, reply.retry_after) for reply in replies] == [(None, None), (None, 60)]


def test_x_ratelimit_resets_in_epoch_seconds_and_never_early(open_site, clock):
    clock.advance(0.25)
    reply = open_site(limit="5/minute", headers=["ratelimit", " X-RateLimit"]).get()
    sent = [reply.headers[f"X-RateLimit-{name}"] for name in ("Limit", "Remaining", "Reset")]
    assert (sent, reply.figures) == (["5", "4", "1800000061"], (5, 4, 60))


def test_draft_10_parses_as_structured_fields(open_site, clock):
    rules = [Rule("1/minute", name='lo"g\\in é'), Rule("9/500ms; 1000/hour", name="api")]
    site = open_site(rules=rules, headers="draft-10")
    site.get()
    clock.advance(43)
    reply = site.get()

    def parsed(name):
        return http_sf.parse(reply.headers[name].encode(), tltype="list")

    login = "lo%22g%5Cin %C3%A9"
    assert parsed("RateLimit-Policy") == [
        ("api:0.5s", {"q": 9, "w": 1}),
        ("api:3600s", {"q": 1000, "w": 3600}),
        (login, {"q": 1, "w": 60}),
    ]
    assert parsed("RateLimit") == [(login, {"r": 0, "t": 17})]
    assert (reply.retry_after, reply.figures) == (17, None)
    assert reply.json["type"].endswith("#quota-exceeded")
    assert reply.json["violated-policies"] == [login]


def test_a_custom_response_gets_what_it_does_not_set(open_site):
    def response(request, decision):
        if request.path == "/page":
            return Response(body=f"Wait {decision.retry_after} s é", headers={"retry-after": 99})
        return Response(503) if request.path == "/empty" else None

    site = open_site(limit="1/minute", response=response, blocklist="/blocked")
    site.get()
    page = site.get("/page")
    assert (page.status, page.body.decode(), page.retry_after) == (429, "Wait 60 s é", 99)
    assert (page.figures, page.headers["Content-Type"]) == ((1, 0, 60), "text/plain; charset=utf-8")
    assert (site.get("/empty").status, site.get("/empty").retry_after) == (503, 60)
    assert site.get("/other").json["status"] == 429
    assert site.get("/blocked").json["status"] == 403


def test_a_custom_response_can_build_on_the_default(open_site):
    def response(request, decision):
        default = decision.response
        return Response(body=default.body, headers=[*default.headers, ("Vary", "Origin")])

    site = open_site(limit="1/minute", response=response)
    site.get()
    reply = site.get()
    assert (reply.json["status"], reply.headers["Vary"], reply.figures) == (
        429,
        "Origin",
        (1, 0, 60),
    )


def test_request_text_in_a_custom_header_cannot_start_another(open_site):
    site = open_site(limit="1/minute", response=lambda r, d: Response(headers={"X-Path": r.path}))
    site.get()
    assert site.get("/é\r\nSet-Cookie: a").headers["X-Path"] == "/%C3%A9%0D%0ASet-Cookie: a"


def test_a_response_of_another_type_is_an_error(open_site):
    site = open_site(limit="1/minute", response=lambda request, decision: "Slow down")
    site.get()
    with pytest.raises(ConfigError, match=r"return a throttle_core\.Response or None"):
        site.get()


def by_rule(quotas):
    return {f"X-Left-{quota.rule}": quota.remaining for quota in quotas}


def left(reply):
    return {name[7:]: int(value) for name, value in reply.headers.items() if "x-left-" in name}


def test_a_headers_function_speaks_of_the_whole_request_allowed_or_refused(make_site):
    rules = [Rule("1/minute", name="trial", dry_run=True), Rule("3 at once", name="slots")]
    site = make_site(limit="9/minute", rules=rules, headers=by_rule)

    def view(decision):
        if spent := site.limiter.hit(TOKENS, within=decision):
            return site.limiter.settle(spent, 4990) and 200
        return spent.response.status, [each for each in spent.headers if "Left" in each[0]]

    site.view = view
    allowed, refused = site.get(), site.get()
    assert (allowed.status, left(allowed), allowed.figures) == (
        200,
        {"default": 8, "tokens": 10},
        None,
    )
    assert (refused.status, left(refused)) == (429, {"default": 7, "tokens": 10})
    assert refused.retry_after > 0


def test_a_headers_function_goes_with_the_named_styles_and_the_apps_own_header_wins(open_site):
    def mine(quotas):
        return {"Quota": Decimal("1.5"), "RateLimit-Reset": "soon\r\nSet-Cookie: é", "Own": 0.25}

    site = open_site(limit="1/minute", headers=["ratelimit", mine])
    site.view = lambda decision: (200, [("Own", "app")])
    for reply, own in ((site.get(), "app"), (site.get(), "0.25")):
        names = "Quota", "RateLimit-Limit", "RateLimit-Reset", "Own"
        values = [reply.headers.get_list(name) for name in names]
        assert values == [["1.5"], ["1"], ["soon%0D%0ASet-Cookie: %C3%A9"], [own]]


def test_a_headers_function_is_not_called_without_quotas(open_site):
    rules = [Rule("1/minute", name="trial", dry_run=True), Rule("3 at once", name="slots")]
    site = open_site(rules=rules, blocklist="/private", headers=lambda quotas: 1 / 0)
    assert [site.get(path).status for path in ("/", "/private")] == [200, 403]


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda quotas: [("A", 1)], "return a dict"),
        (lambda quotas: {"A": None}, "gave 'A' the value None: use text or a number"),
        (lambda quotas: {"A": True}, "use text or a number"),
        (lambda quotas: {"A b": 1}, "use pairs of a name and text"),
        (lambda: {}, r"must take \(quotas\)"),
    ],
)
def test_an_unusable_headers_function_names_the_fix(function, said):
    with pytest.raises(ConfigError, match=said):
        Limiter(headers=function).hit(TOKENS, "ann").headers  # noqa: B018


def test_the_message_is_that_of_the_rule_with_the_longest_wait(open_site, clock):
    calls = []

    def monthly(decision):
        calls.append(decision.message)
        return f"Your {decision.limit} calls are used up."

    rules = [
        Rule("1/minute", name="minute", message=" Slow down. "),
        Rule("2/day", name="quota", message=monthly),
    ]
    site = open_site(rules=rules)
    assert (site.get().status, site.get().json["detail"]) == (200, "Slow down.")
    clock.advance(120)
    assert (site.get().status, site.get().json["detail"]) == (200, "Your 2 calls are used up.")
    assert (calls, site.reached[0].message) == (["Too many requests."], None)


@pytest.mark.parametrize("message", ["", 5, lambda: "a", lambda decision: None])
def test_an_unusable_message_names_the_fix(message):
    with pytest.raises(ConfigError, match=r"message.*(text|must take)"):
        Limiter().hit(Rule("1/day", name="a", message=message), "ann", cost=2).response  # noqa: B018


@pytest.mark.parametrize(
    ("rate", "wait"),
    [
        ("1/second", "1 second"),
        ("1/90s", "90 seconds"),
        ("1/150s", "3 minutes"),
        ("1/3d", "3 days"),
    ],
)
def test_a_browser_gets_a_page_with_the_message_escaped_and_the_wait(open_site, rate, wait):
    site = open_site(rules=Rule(rate, message="<b>Tea</b> & {cake} für all"))
    site.get()
    page = site.get(headers={"sec-fetch-dest": " Document "})
    assert (page.status, page.headers["Content-Type"]) == (429, "text/html; charset=utf-8")
    assert "&lt;b&gt;Tea&lt;/b&gt; &amp; {cake} für all" in page.body.decode()
    assert (f"Try again in {wait}." in page.body.decode(), page.retry_after > 0) == (True, True)
    assert site.request("HEAD", headers=BROWSER).body == b""
    assert (
        site.get(headers={"Sec-Fetch-Dest": "empty", "Accept": "text/html"}).json["status"] == 429
    )


def test_a_blocked_browser_is_told_of_no_wait(open_site):
    page = open_site(blocklist=CLIENT).get(headers=BROWSER)
    assert (page.status, b"Forbidden" in page.body, b"Try again" in page.body) == (403, True, False)


def test_inside_a_response_callback_the_default_stays_json(open_site):
    def respond(request, decision):
        detail = json.loads(decision.response.body)["detail"]
        return Response(body=detail) if request.path == "/own" else None

    site = open_site(limit="1/minute", response=respond)
    site.get()
    assert site.get("/own", headers=BROWSER).body == b"Too many requests. Try again in 60 seconds."
    assert site.get(headers=BROWSER).body.startswith(b"<!doctype html>")
