"""The `throttle` command finds the counts of a server, however that was started."""

import subprocess
import sys

import httpx
import pytest

from ..support.processes import free_port, running, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_memory")]

FILES = {
    "folder.py": """
import os, throttle_host._files
throttle_host._files.SHARED_MEMORY = os.environ["SHARED_MEMORY"]
""",
    "factory.py": """
import folder, flask, throttle_flask
def create_app():
    app = flask.Flask(__name__)
    throttle_flask.Throttle(app, limit="3/hour", monitor="top")
    app.get("/")(lambda: "")
    return app
""",
    "run.py": """
import sys, factory
app = factory.create_app()
if __name__ == "__main__":
    app.run(port=int(sys.argv[1]))
""",
    "api.py": """
import folder, fastapi, throttle_fastapi
app = fastapi.FastAPI()
throttle_fastapi.Throttle(app, limit="3/hour")
app.get("/")(lambda: "")
""",
    "project.py": """
import folder
from django.http import HttpResponse
from django.urls import path
SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF = "test", ["*"], "project"
MIDDLEWARE, THROTTLE = ["throttle_django.ThrottleMiddleware"], {"limit": "3/hour"}
urlpatterns = [path("", lambda request: HttpResponse())]
""",
    "wsgi.py": """
from django.core.wsgi import get_wsgi_application
application = get_wsgi_application()
""",
}
GUNICORN = "-m gunicorn --no-control-socket --workers 2 --bind 127.0.0.1:{port}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "project")
    return tmp_path


def ask(port):
    return httpx.get(f"http://127.0.0.1:{port}/", trust_env=False, timeout=60).status_code


def throttle(project, *arguments):
    return subprocess.check_output(["throttle", *arguments], cwd=project, text=True)


@pytest.mark.parametrize(
    ("command", "app"),
    [
        ("run.py {port}", "run:app"),
        ("-m flask --app factory run --port {port}", "factory:create_app()"),
        (f"{GUNICORN} factory:create_app()", "factory:create_app()"),
        ("-m fastapi run api.py --host 127.0.0.1 --port {port}", "api:app"),
        (f"{GUNICORN} wsgi:application", "wsgi:application"),
        ("-m django runserver {port}", "wsgi:application"),
    ],
)
def test_reset_reaches_the_server(project, command, app):
    port = free_port()
    with running([sys.executable, *command.format(port=port).split()], port, cwd=project):
        assert [ask(port) for _ in range(4)] == [200, 200, 200, 429]
        throttle(project, "reset", app, "default", "127.0.0.1")
        wait_until(lambda: ask(port) == 200, "the reset")


def test_top_shows_the_servers_clients(project):
    port = free_port()
    command = [sys.executable, *GUNICORN.format(port=port).split(), "run:app"]
    with running(command, port, cwd=project):
        wait_until(
            lambda: ask(port) and "127.0.0.1" in throttle(project, "top", "run:app", "--json"),
            "the client to show",
            60,
        )
