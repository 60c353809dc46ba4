from fastapi import Depends, FastAPI

from throttle_fastapi import Throttle, limit

app = FastAPI()
throttle = Throttle(app, limit="300/minute")


@app.get("/", dependencies=[Depends(limit("5/minute"))])
async def hello() -> str:
    return "Hello"
