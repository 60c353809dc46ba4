"""A login in Flask and in FastAPI, for real workers to serve. Checking a password takes 50 ms."""

import asyncio
import logging
import os
import time

import fastapi
import flask

import throttle_fastapi
import throttle_flask

logging.basicConfig(level=logging.DEBUG)
OPTIONS = {"login": {"address": "8/15m", "account": "12/hour"}, "log_refusals": True}
RIGHT = "right-horse-battery"

wsgi = flask.Flask(__name__)
throttle_flask.Throttle(wsgi, **OPTIONS, controls=True)


@wsgi.post("/login")
def log_in():
    attempt = throttle_flask.login_attempt(flask.request.json["name"])
    time.sleep(0.05)
    if is_right := flask.request.json["password"] == RIGHT:
        attempt.succeed()
    return str(os.getpid()), 200 if is_right else 401


asgi = fastapi.FastAPI()
throttle_fastapi.Throttle(asgi, **OPTIONS, controls=True)


@asgi.post("/login")
async def alog_in(request: fastapi.Request):
    form = await request.json()
    attempt = await throttle_fastapi.login_attempt(request, form["name"])
    await asyncio.sleep(0.05)
    if is_right := form["password"] == RIGHT:
        await attempt.asucceed()
    return fastapi.Response(str(os.getpid()), 200 if is_right else 401)
