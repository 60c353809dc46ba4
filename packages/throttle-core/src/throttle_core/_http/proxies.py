"""Which proxies are trusted, and in which header they name the client."""

from os import environ
from typing import NamedTuple

from .._base.checks import is_int, several
from .._base.errors import bad_option
from .addresses import PRIVATE_NETWORKS, Networks, parse_network, split_list
from .request import header_name

# The variable by which a platform names itself; its name, its header and its proxies' networks.
_PLATFORMS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "FLY_APP_NAME": ("Fly.io", "Fly-Client-IP", ()),
    "RAILWAY_ENVIRONMENT_ID": ("Railway", "X-Real-IP", ("100.64.0.0/10",)),
}
# As Cloudflare publishes them at cloudflare.com/ips. All of its customers can send from these.
_CLOUDFLARE_RANGES = """
    103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 104.16.0.0/13 104.24.0.0/14 108.162.192.0/18
    131.0.72.0/22 141.101.64.0/18 162.158.0.0/15 172.64.0.0/13 173.245.48.0/20 188.114.96.0/20
    190.93.240.0/20 197.234.240.0/22 198.41.128.0/17 2400:cb00::/32 2405:8100::/32 2405:b500::/32
    2606:4700::/32 2803:f800::/32 2a06:98c0::/29 2c0f:f248::/32
"""
MAX_ENTRIES = 32
_FORMS = 'addresses, CIDRs like "10.0.0.0/8", "cloudflare", "unix", or the number of proxies'


class Proxies(NamedTuple):
    """How a limiter finds the client behind a proxy, by its options and by the environment.

    Attributes:
        trusted: The number of proxies; or their networks, among which "unix" and "cloudflare" may
            stand.
        header: The header in which they name the client.
        platform: The hosting platform whose settings are in use, if any.
    """

    trusted: int | tuple[str, ...]
    header: str
    platform: str | None = None


def choose_proxies(trusted_proxies: object, forwarded_header: str | None) -> Proxies:
    """A platform's settings apply if the options say nothing, or only add Cloudflare."""
    if forwarded_header is not None:
        header_name("forwarded_header", forwarded_header)
    header = (forwarded_header or "X-Forwarded-For").strip()
    if is_int(trusted_proxies):
        if not 0 <= trusted_proxies <= MAX_ENTRIES:
            raise bad_option("trusted_proxies", trusted_proxies, f"use 0 to {MAX_ENTRIES}")
        return Proxies(trusted_proxies, header)
    given = tuple(split_list(" ".join(map(str, several(trusted_proxies))).lower()))
    if trusted_proxies is not None and "cloudflare" not in given:
        return Proxies(given, header)
    for variable, (platform, its_header, networks) in _PLATFORMS.items():
        if environ.get(variable) and (given or forwarded_header is None):
            trusted = *PRIVATE_NETWORKS, *networks, *given
            return Proxies(trusted, header if forwarded_header else its_header, platform)
    return Proxies((*PRIVATE_NETWORKS, *given), header)


def parse_proxies(trusted: tuple[str, ...]) -> Networks:
    texts = " ".join(_CLOUDFLARE_RANGES if each == "cloudflare" else each for each in trusted)
    return Networks(
        parse_network("trusted_proxies", text, _FORMS) for text in texts.split() if text != "unix"
    )


CLOUDFLARE = parse_proxies(("cloudflare",))
