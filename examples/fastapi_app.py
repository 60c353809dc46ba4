from fastapi import FastAPI

from throttle_asgi import ThrottleMiddleware

api = FastAPI()
app = ThrottleMiddleware(api, limit="5/minute")


@api.get("/")
async def hello() -> str:
    return "Hello"
