import os
import subprocess
import sys

import httpx
import pytest

from ..support.processes import ROOT, served

SIGN_IN_TWO_USERS = """
import django
django.setup()
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
call_command("migrate", verbosity=0)
for name in ("first", "second"):
    client = Client()
    client.force_login(User.objects.create_user(name))
    print(client.cookies["sessionid"].value)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    env = {"SITE_DB": str(tmp_path_factory.mktemp("django") / "site.db")}
    settings = {"DJANGO_SETTINGS_MODULE": "examples.django_site.settings"}
    command = [sys.executable, "-c", SIGN_IN_TWO_USERS]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | env | settings, text=True)
    return env, output.split()


@pytest.mark.parametrize(("server", "module"), [("gunicorn", "wsgi"), ("uvicorn", "asgi")])
def test_the_site_is_limited_by_address_and_one_view_by_user(site, server, module):
    env, (first, second) = site
    with (
        served(server, f"examples.django_site.{module}:application", env=env) as (url, _),
        httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
    ):
        assert client.get("/").headers["RateLimit-Remaining"] == "99"
        replies = [
            client.get("/export", headers={"Cookie": f"sessionid={session}"})
            for session in (first, first, first, second, "")
        ]
    assert [(reply.status_code, reply.headers["RateLimit-Remaining"]) for reply in replies] == [
        (200, "1"),
        (200, "0"),
        (429, "0"),
        (200, "1"),
        (302, "94"),
    ]
