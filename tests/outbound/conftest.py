import pytest

from throttle_core import Limiter
from throttle_outbound import Pacer

from ..support.stores import FlakyStore
from .vendor import Vendor


@pytest.fixture
def store():
    return FlakyStore()


@pytest.fixture
def make_pacer(clock, store):
    """Each pacer has a limiter of its own on one store, as the pacers of several workers have.

    The clock's `advance` is hidden from them, so they wait as they do on a real clock.
    """

    def make(*rates, controls=False, on_store_error="local", **options):
        limiter = Limiter(
            store=store, clock=clock.__call__, controls=controls, on_store_error=on_store_error
        )
        return Pacer(*rates, **{"name": "vendor", **options}, limiter=limiter)

    return make


@pytest.fixture
def vendor():
    with Vendor() as vendor:
        yield vendor
