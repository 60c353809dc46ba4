from flask import Flask

from throttle_wsgi import ThrottleMiddleware

app = Flask(__name__)
app.wsgi_app = ThrottleMiddleware(app.wsgi_app, limit="5/minute")


@app.get("/")
def hello() -> str:
    return "Hello\n"
