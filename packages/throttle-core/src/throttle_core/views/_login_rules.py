"""The rules that protect a login, the `login=` option, and the name that failures count under."""

import unicodedata
from collections.abc import Mapping
from typing import TypedDict

from .._base.checks import choice
from .._base.errors import ConfigError, bad_option
from .._http.clients import Clients
from .._http.request import Request
from .._limiter import Limiter
from .._rules.keys import BareKey
from .._rules.rule import Rule

PAIR, ADDRESS, ACCOUNT = "login:pair", "login:address", "login:account"
_DEFAULTS = {"pair": "5/15m", "address": "30/15m", "account": "100/hour"}
_LONGEST_NAME = 1000
_IGNORED_LETTERS = "\u1cf2\u1cf3\ufe73"


class LoginLimits(TypedDict, total=False):
    """The `login=` option. Each limit is a rate such as "3/10m", or None to drop it.

    Attributes:
        pair: Failures of one account from one address. The default is 5 in 15 minutes.
        address: Failures from one address, on any account. The default is 30 in 15 minutes.
        account: Failures of one account, from any address. The default is 100 in an hour.
    """

    pair: str | None
    address: str | None
    account: str | None


def build_login_rules(option: object, limiter: Limiter) -> tuple[Rule, ...]:
    if not isinstance(option, Mapping | None):
        raise bad_option("login", option, 'use a dict, like {"pair": "3/10m", "account": None}')
    given = {choice("login", name, _DEFAULTS): limit for name, limit in (option or {}).items()}
    keys = {
        "pair": BareKey("account and address", _tidy_pair),
        # A rule with no key counts by the limiter's, which is the address unless the app has one.
        "address": limiter.options["key"] and address,
        "account": BareKey("account", _tidy_key),
    }
    fails_closed = str(limiter.options["on_store_error"]).strip().lower() == "deny"
    rules = []
    for name, limit in (_DEFAULTS | given).items():
        if limit is None:
            continue
        try:
            rule = Rule(
                limit,
                name=f"login:{name}",
                key=keys[name],
                show_key=name == "address",
                algorithm="sliding-log",  # Only a log can take back one spelling's failures.
                on_store_error="deny" if fails_closed else "local",
            )
        except ConfigError as error:
            raise ConfigError(f"login[{name!r}]: {error}") from None
        if not (rule.rates and all(period for _, period in rule.rates)):
            raise bad_option(f"login[{name!r}]", limit, 'use a rate like "3/10m", or None')
        rules.append(rule)
    return tuple(rules)


def _tidy_key(key: object, clients: Clients) -> object:
    """A name, or a name and an address, as they are counted."""
    match key:
        case str(name) | (str(name),):
            return fold_name(name)
        case (str(name), str(address)):
            return fold_name(name), clients.find_named(address).address
    return key


def _tidy_pair(key: object, clients: Clients) -> object:
    if not (isinstance(key, tuple) and len(key) == 2):
        raise ConfigError(f"{PAIR} counts an account's name and an address together: give both")
    return _tidy_key(key, clients)


def fold_name(name: str) -> str:
    """One text for all the spellings that some database would take for the same name.

    A collation may ignore case, accents and hundreds of other characters, each of which would make
    endless new names. In PostgreSQL a dotless i is an I. No account has a very long name, and
    folding one is slow, so those all count as the empty name.
    """
    if len(name := name.strip()) > _LONGEST_NAME:
        return ""
    letters = filter(_is_significant, unicodedata.normalize("NFKD", name))
    kept = "".join(str(unicodedata.decimal(c, c)) for c in letters)
    return unicodedata.normalize("NFC", kept.upper().casefold())


def _is_significant(character: str) -> bool:
    kind = unicodedata.category(character)
    is_sign = kind[0] in "LNS" and kind != "Lm" and character not in _IGNORED_LETTERS
    return is_sign or "!" <= character <= "~"


def address(request: Request) -> str:
    return request.address
