"""Who the client is with no proxy options: platforms, Cloudflare, and addresses that are forged."""

import pytest

from throttle_core import PRIVATE_NETWORKS, Limiter, RequestInfo, Rule, everyone, header

from ..support.sites import CLIENT, OTHER

EDGE, OFFICE = "172.64.0.9", "203.0.113.5"


def find(peer, headers=None, **options):
    limiter = Limiter(limit="9/hour", **options)
    return limiter.decide(RequestInfo(remote_addr=peer, headers=headers or {}), 0).request.ip


@pytest.mark.parametrize("peer", ["169.254.1.1", "fe80::1%eth0"])
def test_a_link_local_peer_is_trusted(peer):
    assert find(peer, {"X-Forwarded-For": CLIENT}) == CLIENT


@pytest.mark.parametrize(
    ("variable", "peer", "name"),
    [
        ("FLY_APP_NAME", "172.16.3.2", "Fly-Client-IP"),
        ("RAILWAY_ENVIRONMENT_ID", "100.64.0.7", "X-Real-IP"),
    ],
)
def test_a_platform_gets_its_settings_unless_an_option_is_given(monkeypatch, variable, peer, name):
    headers = {name: CLIENT, "X-Forwarded-For": OTHER}
    monkeypatch.setenv(variable, "")
    assert find(peer, headers) != CLIENT
    monkeypatch.setenv(variable, "shop")
    assert (find(peer, headers), Limiter().proxies.header) == (CLIENT, name)
    assert find("192.0.2.1", headers) == "192.0.2.1"
    assert find(peer, headers, trusted_proxies=[]) == peer
    assert find(peer, headers, trusted_proxies=1) == OTHER
    assert find(peer, headers, forwarded_header="X-Forwarded-For") != CLIENT
    # The platform names Cloudflare's edge, and only Cloudflare knows the client.
    headers = {name: EDGE, "CF-Connecting-IP": CLIENT}
    assert (find(peer, headers), find(peer, headers, trusted_proxies="cloudflare")) == (
        EDGE,
        CLIENT,
    )
    assert find(peer, {**headers, name: OTHER}, trusted_proxies="cloudflare") == OTHER


@pytest.mark.parametrize("trusted", [" Cloudflare ", ["cloudflare", "192.0.2.1"]])
def test_cloudflare_is_trusted_only_if_it_is_named(trusted):
    direct, through_nginx = {"X-Forwarded-For": CLIENT}, {"X-Forwarded-For": f"{CLIENT}, {EDGE}"}
    assert (find(EDGE, direct), find("10.0.0.1", through_nginx)) == (EDGE, EDGE)
    assert find(EDGE, direct, trusted_proxies=trusted) == CLIENT
    assert find("10.0.0.1", through_nginx, trusted_proxies=trusted) == CLIENT
    assert find(OTHER, {"CF-Connecting-IP": CLIENT}, trusted_proxies=trusted) == OTHER


@pytest.mark.parametrize("edges", [1, 8])
def test_the_warning_names_cloudflare(open_site, caplog, edges):
    site = open_site(limit="99/hour")
    for number in range(8):
        site.get(ip=f"172.64.0.{number % edges}", headers={"X-Forwarded-For": f"192.0.2.{number}"})
    assert ['trusted_proxies="cloudflare"' in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("peer", "address"),
    [
        ("ipv4:203.0.113.9:51234", "203.0.113.9"),
        ("ipv6:[2001:db8::1]:51234", "2001:db8::1"),
        ("ipv6:%5B2001:db8::1%5D:51234", "2001:db8::1"),
    ],
)
def test_a_grpc_peer_is_its_address(peer, address):
    assert find(peer) == address


RULES = [
    Rule("1/hour", path="/address"),
    Rule("1/hour", path="/pair", key=lambda request: (request.address, "ann")),
    Rule("1/hour", path="/account", key=header("Account")),
    Rule("1/hour", path="/everyone", key=everyone),
]


def ask_twice(site, peer="10.0.0.1"):
    details = {"ip": peer, "headers": {"X-Forwarded-For": OFFICE, "Account": "ann"}}
    return [site.statuses(2, path=rule.path[0], **details)[-1] for rule in RULES]


@pytest.fixture(params=["the safelist", "a control"])
def freeing_the_office(request, open_site):
    def make(**options):
        if request.param == "the safelist":
            return open_site(rules=RULES, safelist=OFFICE, **options)
        site = open_site(rules=RULES, controls=True, **options)
        site.limiter.controls.allow(OFFICE, duration="1h")
        return site

    return make


def test_an_address_from_a_header_is_freed_only_from_limits_by_address(freeing_the_office):
    site = freeing_the_office()
    assert ask_twice(site) == [200, 200, 429, 429]
    assert site.reached[0].reason == "safelisted"


def test_the_peer_itself_is_freed_from_all(freeing_the_office):
    assert ask_twice(freeing_the_office(), OFFICE) == [200] * 4


def test_behind_proxies_that_are_named_it_is_freed_from_all(freeing_the_office):
    assert ask_twice(freeing_the_office(trusted_proxies=PRIVATE_NETWORKS)) == [200] * 4


def test_a_safelisted_address_from_a_header_is_freed_only_from_blocks_by_address(open_site):
    site = open_site(safelist=OFFICE, blocklist=["203.0.113.0/24", "/admin"])
    details = {"ip": "10.0.0.1", "headers": {"X-Forwarded-For": OFFICE}}
    assert [site.get(path, **details).status for path in ("/", "/admin")] == [200, 403]
