"""A FastAPI app with a login, plans and a token budget: `fastapi run examples/fastapi_login.py`.

Set THROTTLE_STORE=redis://localhost to share the limits between hosts.
"""

from dataclasses import dataclass
from secrets import compare_digest
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Form, Header, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from throttle_core import Rule
from throttle_fastapi import Refused, Throttle, charge, exempt, login_attempt


@dataclass
class User:
    id: int
    plan: str


FRONT_END = "https://app.example.com"
USERS_BY_API_KEY = {"free-key": User(1, "free"), "pro-key": User(2, "pro")}
API_KEYS_BY_EMAIL = {"user@example.com": "free-key", "pro@example.com": "pro-key"}


def plan(calls: str, tokens: str) -> list[Rule]:
    """Every plan uses the same names, so a user who upgrades keeps their counts."""
    # 100 tokens are held for each call, until its true cost is known.
    return [Rule(calls, name="calls"), Rule(tokens, name="tokens", cost=100)]


PLANS = {"free": plan("10/minute", "1000/day"), "pro": plan("300/minute", "1000000/day")}
ANONYMOUS = plan("3/minute", "500/day")

app = FastAPI()
app.add_middleware(CORSMiddleware, allow_origins=[FRONT_END], expose_headers=["*"])
limiter = Throttle(app, limit="600/minute", monitor="prometheus").limiter


@app.exception_handler(Refused)
async def slow_down(request: Request, error: Refused) -> Response:
    body = {"message": "Please slow down.", "wait": error.decision.retry_after}
    return JSONResponse(body, error.status_code)


async def current_user(x_api_key: Annotated[str, Header()] = "") -> User | None:
    return USERS_BY_API_KEY.get(x_api_key)


@app.post("/login")
async def login(
    request: Request, email: Annotated[str, Form()], password: Annotated[str, Form()]
) -> dict[str, str]:
    email = email.strip().casefold()
    attempt = await login_attempt(request, email)
    if email not in API_KEYS_BY_EMAIL or not compare_digest(password.encode(), b"correct horse"):
        raise HTTPException(401, "Wrong e-mail or password.")
    await attempt.asucceed()
    return {"api_key": API_KEYS_BY_EMAIL[email]}


@app.post("/shout")
async def shout(
    request: Request,
    text: Annotated[str, Body(embed=True)],
    user: Annotated[User | None, Depends(current_user)],
) -> dict[str, str | int]:
    # With no key, the caller is counted by address.
    held = await charge(request, PLANS[user.plan] if user else ANONYMOUS, user and user.id)
    answer = text.upper()
    tokens = len(answer.split())
    await limiter.asettle(held, tokens, rule="tokens")
    return {"answer": answer, "tokens": tokens}


@app.get("/health")
@exempt
async def health() -> str:
    return "ok"


@app.get("/metrics")
async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
