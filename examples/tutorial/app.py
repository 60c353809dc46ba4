from flask import Flask, abort, g, request

from throttle_flask import Throttle, limit, login_attempt

app = Flask(__name__)


@app.get("/")
def home():
    return "Hello\n"


throttle = Throttle(app, limit="100/minute")

PASSWORDS = {"ada@example.com": "correct horse"}  # A real app stores hashes.


@app.post("/login")
def login():
    email = request.form["email"]
    attempt = login_attempt(email)
    if PASSWORDS.get(email) != request.form["password"]:
        return "Wrong email or password\n", 401
    attempt.succeed()
    return "Welcome\n"


PLANS = {"free": "2/minute; 100/day", "pro": "60/minute"}
CUSTOMERS = {"key-1": {"id": 1, "plan": "free"}, "key-2": {"id": 2, "plan": "pro"}}


@app.before_request
def authenticate():
    if request.path.startswith("/api/"):
        g.customer = CUSTOMERS.get(request.headers.get("X-API-Key")) or abort(401)


@app.get("/api/search")
@limit(
    lambda request: PLANS[g.customer["plan"]],
    key=lambda request: g.customer["id"],
    message="You have used up your plan's searches.",
    name="searches",
)
def search():
    return {"results": []}
