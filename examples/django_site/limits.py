import os

from throttle_core import Limiter, Rule

limiter = Limiter(limit="100/minute", store=os.environ.get("THROTTLE_STORE", "memory://"))
EXPORTS = Rule("2/hour", name="exports")
