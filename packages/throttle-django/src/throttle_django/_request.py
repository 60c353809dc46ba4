"""Where this package keeps its state on Django's request."""

STATE = "_throttle_state"
"""The request's attribute that holds its `RequestState`."""


def has_passed_middleware(request: object) -> bool:
    """Whether our middleware will see the response. It does not if a test calls the view."""
    return getattr(getattr(request, STATE, None), "middleware", None) is not None
