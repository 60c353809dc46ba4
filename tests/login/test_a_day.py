"""A day of logins on a fake clock, with the default limits. docs/login.md gives these figures."""

from collections import Counter
from ipaddress import IPv4Address
from itertools import count

import pytest

from ..support.processes import ROOT

pytestmark = pytest.mark.slow

DAY, OFFICE = 24 * 3600, "198.51.100.1"
STAFF = [f"staff{n}" for n in range(200)]
HOMES = {"one": "192.0.2.1", "ann": "192.0.2.2", "bots": "192.0.2.3", "typist": "192.0.2.4"}
ATTACKERS = {
    "One address, one account": 480,
    "One address, many accounts": 2880,
    "One address, signing in to its own account between guesses": 2880,
    "One address, signing in as `Ann` between guesses at `ann`": 480,
    "One address, signing in to another account of the same name": 2400,
    "10,000 addresses, one account": 2400,
}


def test_attackers_get_few_guesses_and_no_owner_at_a_familiar_address_is_refused(open_door, clock):
    door, guesses, owners, newcomer = open_door(), Counter(), Counter(), Counter()
    lone, sprayer, member, namesake, twin, botnet = ATTACKERS
    for name, address in [*HOMES.items(), *((name, OFFICE) for name in STAFF)]:
        assert door.right(name, address) == 200
    assert door.right("Ann", "203.0.113.4") == door.right("mallory", "203.0.113.3") == 200
    assert door.right("one", "203.0.113.5") == 200
    clock.advance(DAY)

    def guess(attacker, name, address):
        is_checked = door.wrong(name, address) == 401
        guesses[attacker] += is_checked
        return is_checked

    def sign_in(name, address, typos):
        owners.update(door.wrong(name, address) for _ in range(typos))
        owners[door.right(name, address)] += 1

    turns = count()
    bots = (str(IPv4Address("198.18.0.0") + n % 10_000) for n in turns)
    names = (f"user{n}" for n in count())
    for minute in range(DAY // 60):
        # Each attacker guesses until it is refused, so a faster one would get no more.
        while guess(lone, "one", "203.0.113.1"):
            pass
        while guess(sprayer, next(names), "203.0.113.2"):
            pass
        while guess(member, next(names), "203.0.113.3"):
            door.right("mallory", "203.0.113.3")
        while guess(namesake, "ann", "203.0.113.4"):
            door.right("Ann", "203.0.113.4")
        while guess(twin, "one", "203.0.113.5"):
            door.right("one", "203.0.113.5")
        while guess(botnet, "bots", next(bots)):
            pass
        for _ in range(5):  # So that every one of its addresses has a turn.
            guess(botnet, "bots", next(bots))
        if minute % 30 == 0:
            for name, address in HOMES.items():
                sign_in(name, address, typos=4 if name == "typist" else 0)
            newcomer[door.right("bots", f"192.0.2.{100 + minute // 30}")] += 1
        if 540 <= minute < 550:  # The office arrives within ten minutes, and half of it mistypes.
            for number, name in enumerate(STAFF[minute - 540 :: 10]):
                sign_in(name, OFFICE, typos=number % 2)
        clock.advance(60)

    assert next(turns) > 10_000
    assert guesses == ATTACKERS
    assert owners == {200: 48 * 4 + 200, 401: 48 * 4 + 100}
    assert (newcomer, door.waited) == ({429: 48}, 0)


def test_the_manual_gives_those_figures():
    page = (ROOT / "docs/login.md").read_text()
    assert [who for who, got in ATTACKERS.items() if f"| {who} | {got:,} |" not in page] == []
