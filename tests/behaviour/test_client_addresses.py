"""Who the client is, and that nothing it sends does harm."""

import pytest

from throttle_core import Rule, header

from ..support.sites import CLIENT, OTHER


def via(chain):
    return {"ip": "10.0.0.1", "headers": {"X-Forwarded-For": chain}}


def test_an_untrusted_peer_is_the_client_whatever_it_sends(make_site):
    site = make_site(limit="1/minute")
    forged = [site.get(headers={"X-Forwarded-For": f"203.0.113.{n}"}).status for n in (1, 2)]
    assert forged == [200, 429]


def test_behind_a_proxy_the_client_is_the_last_untrusted_address(make_site):
    site = make_site(limit="1/minute")
    assert site.get(**via(f"203.0.113.1, {CLIENT}, 10.0.0.2")).status == 200
    assert site.get(**via(f"203.0.113.2, {CLIENT}")).status == 429
    assert site.get(**via(OTHER)).status == 200


def test_ipv6_clients_are_counted_by_prefix(make_site):
    site = make_site(limit="1/minute")
    addresses = ["2001:db8:0:1::1", "2001:DB8:0:1:ffff::2", "2001:db8:0:2::1"]
    assert [site.get(ip=address).status for address in addresses] == [200, 429, 200]


def test_the_limiters_key_falls_back_to_the_address_and_never_shares_with_it(make_site):
    site = make_site(limit="1/minute", key=header("X-User"))
    assert site.statuses(2, headers={"X-User": CLIENT}) == [200, 429]
    assert site.get(headers={"X-User": CLIENT}, ip=OTHER).status == 429
    assert site.statuses(2) == [200, 429]


def test_requests_with_no_address_share_a_counter_and_warn_once(make_site, caplog):
    site = make_site(limit="2/minute")
    assert site.get(ip=None, headers={"X-Forwarded-For": CLIENT}).status == 200
    assert not caplog.messages
    assert site.statuses(3, ip=None) == [200, 200, 429]
    assert ["share one counter" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "junk",
    ["junk{}", "1.2.3.{}.5", "\x00\x1b[2J{}", "\xff\xfe{}", "{}" + "," * 65536, "{}" + "9" * 65536],
    ids=range(6),
)
def test_junk_in_the_forwarding_header_mints_no_counter(make_site, junk):
    site = make_site(limit="2/minute")
    assert [site.get(**via(junk.format(n))).status for n in range(3)] == [200, 200, 429]


@pytest.mark.parametrize("key", ["k" * 1_000_000, "{a}\x00\r\n*", "é\udc80😀"], ids=range(3))
def test_a_key_may_have_any_length_and_alphabet(make_site, key):
    site = make_site(rules=[Rule("1/minute", key=lambda request: key + request.path)])
    assert [site.get(path).status for path in ("/a", "/a", "/b")] == [200, 429, 200]


@pytest.mark.parametrize("path", ["/" * 8192, "/a" * 4096, "/\x00\x1b"], ids=range(3))
def test_odd_paths_are_counted(open_site, path):
    site = open_site(limit="1/minute", rules=[Rule("5/minute", path="/<path:a>/x/<path:b>/y")])
    assert site.statuses(2, path=path) == [200, 429]
