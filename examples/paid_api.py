"""A paid API with plans, token budgets and a monthly quota: `fastapi run examples/paid_api.py`.

Set THROTTLE_STORE=redis://localhost to share the limits between hosts.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import StreamingResponse

from throttle_core import Quota, Rule
from throttle_fastapi import Throttle, get_decision, limit, peek


@dataclass
class Plan:
    requests: str
    tokens: str
    monthly: str


@dataclass
class Organisation:
    id: str
    plan: Plan
    subscribed_on: date


FREE = Plan(requests="3/minute", tokens="2000/minute", monthly="5000/month")
PRO = Plan(requests="500/minute", tokens="200000/minute", monthly="50000000/month")
ACME = Organisation("acme", FREE, subscribed_on=date(2026, 1, 31))
GLOBEX = Organisation("globex", PRO, subscribed_on=date(2026, 6, 18))
BY_API_KEY = {"acme-1": ACME, "acme-2": ACME, "globex-1": GLOBEX}
ESTIMATE = 500

QUOTAS = [
    Rule(
        lambda request: request.state.org.plan.requests,
        name="requests",
        key=lambda request: request.state.org.id,
        message="Too many requests in a minute.",
    ),
    Rule(
        lambda request: request.state.org.plan.tokens,
        name="tokens",
        key=lambda request: request.state.org.id,
        cost=ESTIMATE,
        message="Too many tokens in a minute.",
    ),
    Rule(
        lambda request: request.state.org.plan.monthly,
        name="monthly",
        key=lambda request: request.state.org.id,
        cost=ESTIMATE,
        anchor=lambda request: request.state.org.subscribed_on,
        message="This month's tokens are used up. Upgrade, or wait for your billing day.",
    ),
]


def openai_headers(quotas: Sequence[Quota]) -> dict[str, str | int]:
    headers: dict[str, str | int] = {}
    for quota in quotas:
        headers[f"x-ratelimit-limit-{quota.rule}"] = quota.limit
        headers[f"x-ratelimit-remaining-{quota.rule}"] = quota.remaining
        headers[f"x-ratelimit-reset-{quota.rule}"] = f"{quota.reset}s"
    return headers


async def authenticate(request: Request, x_api_key: Annotated[str, Header()] = "") -> None:
    if x_api_key not in BY_API_KEY:
        raise HTTPException(401, "Send your key in X-API-Key.")
    request.state.org = BY_API_KEY[x_api_key]


app = FastAPI(dependencies=[Depends(authenticate)])
store = os.environ.get("THROTTLE_STORE")
limiter = Throttle(app, store=store, headers=openai_headers).limiter


async def run_model(prompt: str) -> AsyncIterator[str]:
    """A stand-in for a language model. Each word is a token."""
    for word in prompt.split():
        await asyncio.sleep(0)
        yield f"{word.upper()} "


@app.post("/chat")
@limit(QUOTAS, after_dependencies=True)
async def chat(request: Request, prompt: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    async def answer() -> AsyncIterator[str]:
        used = 0
        try:
            async for token in run_model(prompt):
                used += 1
                yield token
        finally:
            await limiter.asettle(get_decision(request), used, rule=["tokens", "monthly"])

    return StreamingResponse(answer(), media_type="text/plain")


@app.get("/usage")
async def usage(request: Request) -> dict[str, dict[str, int]]:
    decision = await peek(request, QUOTAS, cost=1)
    return {
        quota.rule: {"used": quota.used, "limit": quota.limit, "resets_in": quota.reset}
        for quota in decision.quotas
    }
