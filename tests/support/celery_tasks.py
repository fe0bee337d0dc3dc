"""A Celery application, for a real worker and for the test that calls it."""

import os
import time

from celery import Celery

PORT = 5672 + int(os.environ["PORT_OFFSET"])


def application(queue_type):
    app = Celery(broker=f"amqp://127.0.0.1:{PORT}//", backend="rpc://")
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        task_default_queue_type=queue_type,
        task_default_exchange_type="topic",
        task_acks_late=True,
        # On a classic queue a task waits for its countdown in the worker, within its prefetch.
        worker_prefetch_multiplier=0 if queue_type == "classic" else 1,
    )

    @app.task(name="flaky", bind=True, max_retries=3, shared=False)
    def flaky(task, failures):
        if task.request.retries < failures:
            raise task.retry(countdown=1)
        return task.request.retries

    @app.task(name="clock", shared=False)
    def clock():
        return time.time()

    return app


app = application(os.environ.get("QUEUE_TYPE", "classic"))
