"""What the clients of the apps under comparison have in common."""

ANN, BOB, PROXY = "198.51.100.1", "198.51.100.2", "10.0.0.1"
ONE_PASSES, TWO_PASS, THREE_PASS = [200, 429, 429], [200, 200, 429], [200, 200, 200]


class Client:
    """A subclass has `send(path, method, address, headers, data)`, which returns a response."""

    def __call__(self, path="/a", method="GET", address=ANN, headers=None, data=None):
        return self.send(path, method, address, headers or {}, data)

    def statuses(self, *paths, **request):
        """Request each path in turn, or else /a three times."""
        return [self(path, **request).status_code for path in paths or ["/a"] * 3]

    def statuses_by(self, header, *values, **request):
        return [self(headers={header: value}, **request).status_code for value in values]
