"""Limits on a `Mount` or a `Host`, which the site checks for each route below it."""

from collections.abc import Iterator, Sequence

from throttle_core.views import PlacedLimit, ViewLimit

_LIMITS = "_throttle_mount_limits"


def add_mount_limit(mount: object, limit: ViewLimit) -> None:
    """Mark a mount with a limit. An app factory that passes equal arguments again adds none."""
    earlier = get_mount_limits(mount)
    if not any(limit.arguments == each.arguments for each in earlier):
        kept = [each for each in earlier if not (each.is_in_use and limit.replaces(each))]
        setattr(mount, _LIMITS, [limit, *kept])


def get_mount_limits(mount: object) -> Sequence[ViewLimit]:
    """Return the limits of a mount, the outermost first."""
    return getattr(mount, _LIMITS, ())


def place_mount_limits(limits: Sequence[ViewLimit], route_name: str) -> Iterator[PlacedLimit]:
    """Yield the limits of all the mounts above a route, named and numbered for that route."""
    first = 1
    for limit in limits:
        limit.is_in_use = True
        yield PlacedLimit(limit, f"mount:{route_name}", route_name, first)
        first += limit.unnamed
