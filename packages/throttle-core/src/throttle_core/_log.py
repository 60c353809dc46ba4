"""The project's one logger, and what must never reach it."""

import logging
import re
from urllib.parse import unquote

log = logging.getLogger("throttle")

_PASSWORD = re.compile(r"://[^:/\s]*:(\S+)@|password=([^&\s]+)", re.IGNORECASE)


def without_passwords(message: str, url: str) -> str:
    """Hide the password of the store's URL, and of any URL that the message quotes."""
    for match in _PASSWORD.finditer(f"{url} {message}"):
        password = match[1] or match[2]
        message = message.replace(password, "***").replace(unquote(password), "***")
    return message


class SecretUrl(str):
    """A store's URL, whose `repr` hides the password."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(without_passwords(self[:], ""))
