"""A login with no framework around it, for tests that make many attempts."""

from throttle_core import RequestInfo
from throttle_core.views import LoginAttempt, Site, Visit

HOME, ELSEWHERE = "198.51.100.7", "203.0.113.9"


class Call(Visit):
    """One request. Instead of sleeping, it lets the test do what would happen meanwhile."""

    def __init__(self, door, name, address):
        super().__init__(door.site)
        self.door, self.has_entered = door, True
        self.attempt = LoginAttempt(self, RequestInfo("POST", "/login", address, raw={}), name)
        self.result = self.attempt.start()

    def sleep(self, seconds):
        self.door.waited += seconds
        self.door.meanwhile()

    def answer(self, is_right):
        if is_right and self.result:
            self.attempt.succeed()
        status = (200 if is_right else 401) if self.result else self.result.response.status
        self.finish(status)
        self.release()
        return status


class Door:
    def __init__(self, **options):
        self.site = Site({"login": None, **options})
        self.limiter, self.waited, self.meanwhile = self.site.limiter, 0, lambda: None

    def begin(self, name="ann", address=HOME):
        return Call(self, name, address)

    def right(self, name="ann", address=HOME):
        return self.begin(name, address).answer(True)

    def wrong(self, name="ann", address=HOME):
        return self.begin(name, address).answer(False)

    def count_guesses(self, name="ann", address=HOME):
        """How many wrong passwords are checked before one is refused."""
        return next(n for n in range(200) if self.wrong(name, address) != 401)

    def used(self, rule, key):
        return self.limiter.peek(rule, key).quotas[0].used
