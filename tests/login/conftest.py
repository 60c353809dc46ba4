from secrets import token_hex

import pytest

from .doors import Door


@pytest.fixture
def open_door(clock):
    doors = []

    def make(**options):
        doors.append(Door(**{"clock": clock, "namespace": token_hex(6), **options}))
        return doors[-1]

    yield make
    for door in doors:
        door.limiter.close()


@pytest.fixture
def make_door(open_door, store_url):
    """Makes logins on each store in turn."""
    return lambda **options: open_door(store=store_url, **options)
