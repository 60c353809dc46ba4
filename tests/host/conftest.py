import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from throttle_host import _files, _handles


@pytest.fixture
def shared_memory(monkeypatch):
    """A folder in place of /dev/shm, for this process and for the servers that it starts."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(_files, "SHARED_MEMORY", folder)
        monkeypatch.setenv("SHARED_MEMORY", folder)
        yield Path(folder)


@pytest.fixture
def become_a_server(shared_memory):
    """Gives this process what a worker has during a request: a listening socket, and a client."""
    with ExitStack() as sockets:

        def listen():
            listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
            sockets.enter_context(socket.create_connection(listener.getsockname()))
            sockets.enter_context(listener.accept()[0])

        yield listen
    _handles.close_all()
