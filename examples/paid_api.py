"""A paid API with plans, top-ups and overage: `uvicorn examples.paid_api:app`.

Set THROTTLE_STORE=redis://localhost, so that a month's counts outlive a restart. What is owed is in
the app's own database, so it outlives Redis too. paid_api_month.py plays a month of one customer.
"""

import asyncio
import secrets
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import closing
from datetime import UTC, date, datetime
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import StreamingResponse

from throttle_core import Quota, Rule, from_key
from throttle_fastapi import Throttle, get_decision, limit

DATABASE = "paid_api.db"
TABLES = """
create table if not exists plans (plan text primary key, requests text, tokens int, overage text);
create table if not exists orgs (org text primary key, plan text, since text, api_key text unique);
create table if not exists top_ups (org text, tokens int, expires real);
create table if not exists emails (org text, subject text);
create table if not exists bills (
    org text, period_end text, tokens int, included int, allowed int,
    overage as (max(min(tokens, allowed) - included, 0)),
    primary key (org, period_end)
);
insert or ignore into plans values
    ('free', '3/minute', 5000, '0%'), ('pro', '60/minute', 50000, '20%');
"""
ESTIMATE, TOP_UP, CENTS_FOR_1000_TOKENS = 500, 10_000, 40


def query(statement: str, *values: object) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.row_factory = sqlite3.Row
        return database.execute(statement, values).fetchall()


def create_tables() -> None:
    with closing(sqlite3.connect(DATABASE)) as database:
        database.executescript(TABLES)


def find_account(org: str) -> Any:
    for account in query("select * from orgs join plans using (plan) where org = ?", org):
        return account
    raise LookupError(f"no customer is named {org}")


def count_included(org: str) -> int:
    top_ups = query("select * from top_ups where org = ? and expires > ?", org, limiter.clock())
    return sum(row["tokens"] for row in [find_account(org), *top_ups])


REQUESTS = Rule(
    from_key(lambda org: find_account(org)["requests"]),
    name="requests",
    key=lambda request: request.state.org,
    message="Too many requests in a minute.",
)
MONTHLY = Rule(
    from_key(count_included),
    name="monthly",
    key=lambda request: request.state.org,
    cost=ESTIMATE,
    anchor=from_key(lambda org: date.fromisoformat(find_account(org)["since"])),
    overage=from_key(lambda org: find_account(org)["overage"]),
    notify_at=["80%", "100%"],
    message="This month's tokens are used up. Buy a top-up, or wait for your billing day.",
    show_key=True,
)


def queue_an_email(quota: Quota, percent: int) -> None:
    subject = f"You have used {percent}% of your {quota.included:,} tokens"
    query("insert into emails values (?, ?)", quota.key, subject)


def openai_headers(quotas: Sequence[Quota]) -> dict[str, str | int]:
    headers: dict[str, str | int] = {}
    for quota in quotas:
        headers[f"x-ratelimit-limit-{quota.rule}"] = quota.limit
        headers[f"x-ratelimit-remaining-{quota.rule}"] = quota.remaining
        headers[f"x-ratelimit-reset-{quota.rule}"] = f"{quota.reset}s"
    return headers


app = FastAPI(on_startup=[create_tables])
limiter = Throttle(app, headers=openai_headers, on_threshold=queue_an_email).limiter


def authenticate(request: Request, x_api_key: Annotated[str, Header()] = "") -> str:
    for account in query("select * from orgs where api_key = ?", x_api_key):
        request.state.org = account["org"]
        return str(account["org"])
    raise HTTPException(401, "Send your key in X-API-Key.")


Org = Annotated[str, Depends(authenticate)]


@app.post("/sign-up")
def sign_up(org: Annotated[str, Body(min_length=1)], plan: Annotated[str, Body()]) -> str:
    today, api_key = datetime.fromtimestamp(limiter.clock(), UTC).date(), secrets.token_urlsafe()
    insert = "insert or ignore into orgs select ?, plan, ?, ? from plans where plan = ? returning 1"
    if not query(insert, org, today.isoformat(), api_key, plan):
        raise HTTPException(422, "Choose a name that is free, and the plan free or pro.")
    return api_key


async def run_model(prompt: str) -> AsyncIterator[list[str]]:
    """A stand-in for a language model. Each word is a token, and it sends 100 at a time."""
    words = prompt.upper().split()
    for start in range(0, len(words), 100):
        await asyncio.sleep(0)
        yield words[start : start + 100]


def add_to_bill(quota: Quota, tokens: int) -> None:
    query(
        "insert into bills values (?, ?, ?, ?, ?) on conflict do update set tokens = "
        "tokens + excluded.tokens, included = excluded.included, allowed = excluded.allowed",
        *(quota.key, f"{quota.period_end:%F}", tokens, quota.included, quota.limit),
    )


@app.post("/chat")
@limit([REQUESTS, MONTHLY], after_dependencies=True)
async def chat(
    request: Request, org: Org, prompt: Annotated[str, Body(embed=True)]
) -> StreamingResponse:
    decision = get_decision(request)
    (quota,) = (each for each in decision.all_quotas if each.rule == "monthly")

    async def answer() -> AsyncIterator[str]:
        used = 0
        try:
            async for tokens in run_model(prompt):
                used += len(tokens)
                yield " ".join(tokens) + " "
        finally:
            add_to_bill(quota, used)
            await limiter.asettle(decision, used, rule="monthly")

    return StreamingResponse(answer(), media_type="text/plain")


@app.post("/top-up")
def top_up(org: Org) -> None:
    (quota,) = limiter.peek(MONTHLY, org).quotas
    assert quota.period_end
    query("insert into top_ups values (?, ?, ?)", org, TOP_UP, quota.period_end.timestamp())
    add_to_bill(*limiter.peek(MONTHLY, org).quotas, tokens=0)  # It covers earlier overage.


@app.get("/usage")
def usage(org: Org) -> dict[str, object]:
    (quota,) = limiter.peek(MONTHLY, org).quotas
    return {name: getattr(quota, name) for name in ("used", "included", "overage", "period_end")}


@app.get("/invoices")
def invoices(org: Org) -> list[dict[str, object]]:
    ended = "select * from bills where org = ? and period_end <= date(?, 'unixepoch')"
    return [
        {**bill, "cents": bill["overage"] * CENTS_FOR_1000_TOKENS // 1000}
        for bill in query(ended, org, limiter.clock())
    ]
