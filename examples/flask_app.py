from flask import Flask

from throttle_flask import Throttle, limit

app = Flask(__name__)
throttle = Throttle(app, limit="300/minute")


@app.get("/")
@limit("5/minute")
def hello() -> str:
    return "Hello\n"
