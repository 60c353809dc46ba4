"""A Flask login where only failures count. Run it with `flask --app examples.login run`."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from flask import Flask, make_response, request
from flask.typing import ResponseReturnValue
from flask_cors import CORS
from werkzeug.security import check_password_hash, generate_password_hash

from throttle_core import Decision, Limiter, Request, Response, Rule
from throttle_wsgi import ThrottleMiddleware

View = Callable[..., ResponseReturnValue]

FRONT_END = "https://app.example.com"
EXPOSED = "Retry-After, RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset"
PASSWORD_HASHES = {"user@example.com": generate_password_hash("correct horse")}
NOBODYS_HASH = generate_password_hash(os.urandom(16).hex())


def readable_by_the_front_end(incoming: Request | None, decision: Decision) -> Response | None:
    """The middleware stands outside flask-cors, so its refusals need CORS headers of their own."""
    default = decision.response
    if default is None or incoming is None or incoming.headers.get("Origin") != FRONT_END:
        return None
    cors = {"Access-Control-Allow-Origin": FRONT_END, "Access-Control-Expose-Headers": EXPOSED}
    return Response(body=default.body, headers={**dict(default.headers), **cors})


BY_ADDRESS = Rule(
    "5 per 5 minutes",
    name="login-address",
    path="POST /login",
    count_if=lambda status: status == 401,
    ban="1h",
    on_store_error="deny",
)
# No ban here: anybody could then lock the owner out for longer.
BY_EMAIL = Rule("3 per 30 minutes", name="login-email", on_store_error="deny")

limiter = Limiter(
    limit="100/minute",
    rules=[BY_ADDRESS],
    response=readable_by_the_front_end,
    store=os.environ.get("THROTTLE_STORE", "memory://"),
)
app = Flask(__name__)
CORS(app, origins=FRONT_END, expose_headers=EXPOSED)
app.wsgi_app = ThrottleMiddleware(app.wsgi_app, limiter)


def password_matches(email: str, password: str) -> bool:
    return check_password_hash(PASSWORD_HASHES.get(email, NOBODYS_HASH), password)


@app.post("/login")
def login() -> ResponseReturnValue:
    email = request.form.get("email", "").strip().casefold()
    # Charged before the check, so that simultaneous guesses cannot all slip through.
    attempt = limiter.hit(BY_EMAIL, email)
    if refusal := attempt.response:
        return refusal.body, refusal.status, refusal.headers
    if not password_matches(email, request.form.get("password", "")):
        return {"error": "Wrong e-mail or password."}, 401
    # The address keeps its count, or one good account would buy endless guesses at others.
    limiter.reset(BY_EMAIL, email)
    return {"email": email}


def limit(rates: str) -> Callable[[View], View]:
    """A limit for one view, on top of the site's, like Flask-Limiter's `@limiter.limit`."""

    def decorate(view: View) -> View:
        rule = Rule(rates, name=f"{view.__module__}.{view.__name__}")

        @wraps(view)
        def limited(**arguments: Any) -> ResponseReturnValue:
            decision = limiter.hit(rule, request.environ["throttle.decision"].request)
            if refusal := decision.response:
                return refusal.body, refusal.status, refusal.headers
            return make_response(view(**arguments), decision.headers)

        return limited

    return decorate


@app.post("/forgot-password")
@limit("2/hour")
def forgot_password() -> ResponseReturnValue:
    return {"message": "If that account exists, a link is on its way."}
