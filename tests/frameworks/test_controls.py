"""An operator's orders reach the limits on views."""

from throttle_core import Limiter, Rule

from ..support.sites import CLIENT, OTHER
from ..support.stores import FlakyStore


def test_block_allow_and_override(make_app, clock):
    app = make_app(controls=True, store=FlakyStore())
    app.add("/export", app.limit("1/hour", key=app.user_of, name="export"))
    app.add("/health", app.exempt)
    app.add("/job", run=lambda call: call.charge(Rule("1/hour", name="job"), "ann") and 200)
    assert app.statuses(2, "/export", user="bob") == [200, 429]
    orders = Limiter(**app.limiter.options).controls
    orders.override(Rule("1/hour", name="export"), "2/hour", key="bob", duration=60)
    orders.block(key="ann", duration=60)
    orders.block(OTHER, duration=60)
    orders.allow("192.0.2.1", duration=60)
    clock.advance(1)
    assert app.statuses(2, "/export", user="bob") == [200, 429]
    assert app.statuses(2, "/export", user="bob", ip="192.0.2.1") == [200, 200]
    for ip in CLIENT, "192.0.2.1":
        assert [app.get(path, user="ann", ip=ip).status for path in ("/export", "/job")] == [
            403
        ] * 2
    assert [app.get(path, ip=OTHER).status for path in ("/health", "/nowhere")] == [403, 403]
    assert app.limiter.controls.override("export", "3/hour", duration=9).target == "export"
