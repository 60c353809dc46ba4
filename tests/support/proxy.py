"""A TCP proxy in front of a real server, which can delay, trickle and cut what passes."""

import asyncio
import socket
import struct
import threading
from contextlib import suppress

from .processes import free_port


class Proxy:
    """`delay` is added to each reply. With `trickle`, each of its bytes takes that long."""

    def __init__(self, server_port, delay=0.0):
        self.port, self.delay, self.trickle = free_port(), delay, 0.0
        self.connections = 0
        self.drops_requests = False
        self.requests_seen = threading.Event()
        self._server_port = server_port
        self._clients = []
        self._ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()])

    def __enter__(self):
        self._thread.start()
        assert self._ready.wait(30), "the proxy did not start"
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def reset(self):
        """Ends every connection with an RST."""

        async def abort():
            for writer in self._clients:
                with suppress(OSError):
                    linger = struct.pack("ii", 1, 0)
                    writer.get_extra_info("socket").setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, linger
                    )
                writer.transport.abort()

        asyncio.run_coroutine_threadsafe(abort(), self._loop).result(30)

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        async with await asyncio.start_server(self._relay, "127.0.0.1", self.port, backlog=500):
            self._ready.set()
            await self._stop.wait()
            for writer in self._clients:
                writer.transport.abort()

    async def _relay(self, from_client, to_client):
        self.connections += 1
        self._clients.append(to_client)
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
            replying = asyncio.create_task(self._reply(from_server, to_client))
            try:
                while data := await from_client.read(65536):
                    if not self.drops_requests:
                        to_server.write(data)
                    self.requests_seen.set()
            finally:
                replying.cancel()
                to_server.transport.abort()
                to_client.transport.abort()

    async def _reply(self, from_server, to_client):
        def write(data):
            to_client.is_closing() or to_client.write(data)

        due = 0.0
        while data := await from_server.read(65536):
            due = max(due, self._loop.time() + self.delay)
            for piece in [data[n : n + 1] for n in range(len(data))] if self.trickle else [data]:
                due += self.trickle or 1e-6  # In order, as on a real connection.
                self._loop.call_at(due, write, piece)
