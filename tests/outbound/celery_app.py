"""The manual's Celery recipe, which `with_celery.py` runs."""

import os

import redis
from celery import Celery
from celery.signals import task_failure, task_retry, task_success

from throttle_outbound import Pacer, WaitTimeout

app = Celery(broker=os.environ["REDIS"])
mail = Pacer("5 per 1.5s", name="mail", store=os.environ["REDIS"] + "?timeout=10")
outbox = redis.Redis.from_url(os.environ["REDIS"])


def send_mail(order):
    outbox.rpush("sent", order)


@app.task(bind=True, max_retries=None)
def send_receipt(task, order):
    try:
        with mail.acquire(timeout=1):
            send_mail(order)
    except WaitTimeout as error:
        raise task.retry(countdown=min(error.decision.retry_after or 60, 600)) from error


@task_retry.connect
def note_retry(request, **_):
    outbox.zincrby("retries", 1, request.id)


@task_success.connect
@task_failure.connect
def note_end(**_):
    outbox.incr("ended")
