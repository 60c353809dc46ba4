"""A Flask site with a login, plans and a token budget: `flask --app examples.login run`.

Set THROTTLE_STORE=redis://localhost to share the limits between hosts.
"""

import os
from dataclasses import dataclass

from flask import Flask, request
from flask.typing import ResponseReturnValue
from flask_cors import CORS
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user
from werkzeug.security import check_password_hash, generate_password_hash

from throttle_flask import Refused, Throttle, exempt, get_decision, limit, login_attempt


@dataclass
class User(UserMixin):
    id: str
    plan: str


FRONT_END = "https://app.example.com"
EXPOSED = "Retry-After, RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset"
PLANS = {"free": "10/minute", "pro": "300/minute"}
USERS = {
    each.id: each for each in [User("user@example.com", "free"), User("pro@example.com", "pro")]
}
PASSWORD_HASHES = dict.fromkeys(USERS, generate_password_hash("correct horse"))
NOBODYS_HASH = generate_password_hash(os.urandom(16).hex())

app = Flask(__name__)
app.config["SECRET_KEY"] = "only for this example"
CORS(app, origins=FRONT_END, expose_headers=EXPOSED)
LoginManager(app).user_loader(USERS.get)
limiter = Throttle(app, limit="100/minute").limiter


@app.errorhandler(429)
def slow_down(error: Refused) -> ResponseReturnValue:
    return {"status": 429, "message": "Please slow down.", "wait": error.retry_after}, 429


def password_matches(email: str, password: str) -> bool:
    return check_password_hash(PASSWORD_HASHES.get(email, NOBODYS_HASH), password)


@app.post("/login")
def login() -> ResponseReturnValue:
    email = request.form.get("email", "").strip().casefold()
    attempt = login_attempt(email)
    if not password_matches(email, request.form.get("password", "")):
        return {"error": "Wrong e-mail or password."}, 401
    attempt.succeed()
    login_user(USERS[email])
    return {"email": email}


@app.post("/forgot-password")
@limit("2/hour")
def forgot_password() -> ResponseReturnValue:
    return {"message": "If that account exists, a link is on its way."}


@app.post("/shout")
@login_required
@limit(lambda _: PLANS[current_user.plan], key=lambda _: current_user.id, name="calls")
@limit("1000/day", key=lambda _: current_user.id, cost=100, name="tokens")
def shout() -> ResponseReturnValue:
    answer = request.form.get("text", "").upper()
    # 100 tokens were held for the call. Now its true cost is known.
    limiter.settle(get_decision(), len(answer.split()), rule="tokens")
    return {"answer": answer}


@app.get("/health")
@exempt
def health() -> ResponseReturnValue:
    return "ok"
