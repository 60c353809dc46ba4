"""The call that protects a login."""

from throttle_core.views import LoginAttempt

from ._visit import ensure_visit, raise_if_refused


def login_attempt(account: str | None) -> LoginAttempt:
    """Count an attempt to sign in. Call it before you check the password.

    Args:
        account: The name or e-mail address that was typed, whether or not the account exists.

    Returns:
        The attempt. It counts as a failure unless you call its `succeed()`.

    Raises:
        Refused: There have been too many failures. If the view does not catch it, the client gets
            a 429.
    """
    visit = ensure_visit()
    attempt = LoginAttempt(visit, visit.describe(), account)
    raise_if_refused(attempt.start())
    return attempt
