"""The manual's recipe on a real Celery worker with a Redis broker. `.ci/outbound.sh` runs this."""

import importlib
import sys

from ..support.processes import running, wait_until
from ..support.redis_servers import RedisServer

APP = "tests.outbound.celery_app"
WORKER = "worker --concurrency=2 --without-mingle --without-gossip"


def test_no_task_is_dropped_however_often_it_is_put_back(monkeypatch):
    with RedisServer() as redis:
        monkeypatch.setenv("REDIS", redis.url)
        tasks = importlib.import_module(APP)
        outbox = tasks.outbox

        def has_outlasted_celerys_three_retries():
            tasks.mail.pause(2)
            return outbox.zcount("retries", 4, "+inf") or outbox.get("ended") == b"30"

        command = [sys.executable, "-m", "celery", "--app", APP, *WORKER.split()]
        with running(command, redis.port) as output:
            tasks.mail.pause(2)
            for order in range(30):
                tasks.send_receipt.delay(order)
            wait_until(has_outlasted_celerys_three_retries, "the retries", 90)
            wait_until(lambda: outbox.get("ended") == b"30", "the tasks", 90)
            assert sorted(map(int, outbox.lrange("sent", 0, -1))) == list(range(30)), output()
        tasks.mail.limiter.close()
        tasks.app.close()
        outbox.close()
