"""A FastAPI service with plans and tokens. Run it with `uvicorn examples.paid_api:app`."""

import os
from dataclasses import dataclass
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest

from throttle_asgi import ThrottleMiddleware
from throttle_core import Decision, Limiter, Rule


@dataclass
class User:
    id: int
    plan: str


USERS_BY_API_KEY = {"free-key": User(1, "free"), "pro-key": User(2, "pro")}


def plan(calls: str, tokens: str) -> list[Rule]:
    """Every plan uses the same names, so a user who upgrades keeps their counts."""
    # 100 tokens are held for each call, until its true cost is known.
    return [Rule(calls, name="calls"), Rule(tokens, name="tokens", cost=100)]


PLANS = {"free": plan("10/minute", "1000/day"), "pro": plan("300/minute", "1000000/day")}
ANONYMOUS = plan("3/minute", "500/day")
DECISIONS = Counter("throttle_decisions", "Rate-limit decisions", ["rule", "reason"])


def count(decision: Decision) -> None:
    DECISIONS.labels(decision.rule or "", decision.reason).inc()


limiter = Limiter(
    limit="600/minute",  # A ceiling for each address, before anybody is looked up.
    safelist="/health",
    on_decision=count,
    store=os.environ.get("THROTTLE_STORE", "memory://"),
)
api = FastAPI()
app = ThrottleMiddleware(api, limiter)


async def current_user(x_api_key: Annotated[str, Header()] = "") -> User | None:
    return USERS_BY_API_KEY.get(x_api_key)


async def charge(request: Request, user: Annotated[User | None, Depends(current_user)]) -> Decision:
    if user is None:
        decision = await limiter.ahit(ANONYMOUS, request.scope["throttle.decision"].request)
    else:
        decision = await limiter.ahit(PLANS[user.plan], user.id)
    if refusal := decision.response:
        raise HTTPException(refusal.status, headers=dict(decision.headers))
    return decision


@api.post("/shout")
async def shout(
    text: Annotated[str, Body(embed=True)],
    decision: Annotated[Decision, Depends(charge)],
    response: Response,
) -> dict[str, str | int]:
    answer = text.upper()
    tokens = len(answer.split())
    await limiter.asettle(decision, tokens, rule="tokens")
    response.headers.update(dict(await limiter.afinish(decision, 200)))
    return {"answer": answer, "tokens": tokens}


@api.get("/health")
async def health() -> str:
    return "ok"


@api.get("/metrics")
async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
