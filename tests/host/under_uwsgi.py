"""uWSGI has to be compiled, so only .ci/host.sh names this file."""

import sys

import pytest

from .servers import serve

UWSGI = "uwsgi --master --processes 2 --module tests.host.apps:wsgi --need-app"


@pytest.mark.parametrize("options", ["--http-socket", "--lazy-apps --threads 2 --http"])
def test_exactly_the_limit_gets_through(shared_memory, options):
    path = " ".join(f"--pythonpath {each}" for each in sys.path if each)
    with serve(f"{UWSGI} {path} {options} 127.0.0.1:{{port}}") as server:
        assert server.count_admitted() == 20
