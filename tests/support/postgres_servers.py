"""A PostgreSQL server that a test can freeze, kill and restart, and a PgBouncer in front of it."""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from secrets import token_hex

import psycopg

from .processes import free_port, listening, program, wait_until

# Neither server runs as root.
_NOBODY = pwd.getpwnam("nobody")
_OWNER = {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid} if os.geteuid() == 0 else {}
_ACCESS = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"


def _make_folder():
    folder = tempfile.TemporaryDirectory()
    if _OWNER:
        shutil.chown(folder.name, **_OWNER)
    return folder


@cache
def _blank_cluster():
    """Copying one is quicker than running initdb again."""
    folder = _make_folder()
    options = ["--username=postgres", "--no-sync", "--locale=C", "--encoding=UTF8", "--auth=trust"]
    command = [program("initdb"), *options, "--wal-segsize=1", "."]
    done = subprocess.run(command, cwd=folder.name, capture_output=True, text=True, **_OWNER)
    assert done.returncode == 0, done.stderr
    Path(folder.name, "pg_hba.conf").write_text(_ACCESS)
    atexit.register(folder.cleanup)
    return folder.name


def _start(command, folder):
    with open(folder / "log", "a") as log:
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, **_OWNER)


class PostgresServer:
    """Its user postgres needs no password, and any other does. Settings look like "fsync=on"."""

    def __init__(self, *settings):
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._folder = _make_folder()
        self.folder = Path(self._folder.name)
        copy = ["cp", "-R", _blank_cluster(), "data"]
        subprocess.run(copy, cwd=self.folder, check=True, **_OWNER)
        ours = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"]
        self._command = [program("postgres"), "-D", "data", "-p", str(self.port)]
        self._command += [f"--{setting}" for setting in (*ours, *settings)]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        self._folder.cleanup()

    def start(self):
        self._process = _start(self._command, self.folder)
        wait_until(lambda: self._answers() or self._process.poll() is not None, "PostgreSQL")
        assert self._process.poll() is None, self.log()

    def kill(self):
        """Every process ends at once, and the next start recovers as from a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    @contextmanager
    def frozen(self):
        """Neither new connections nor those that are open get an answer."""
        backends = [pid for (pid,) in self.sql("SELECT pid FROM pg_stat_activity")]
        with frozen(self._process.pid, *backends):
            yield

    def url_of_new_table(self, timeout=10):
        """With the default timeout, a slow test machine could pass for an outage."""
        return f"{self.url}?throttle_timeout={timeout}&throttle_table=t{token_hex(6)}"

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def log(self):
        return (self.folder / "log").read_text()

    def _answers(self):
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")


@contextmanager
def frozen(*pids):
    def send(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@contextmanager
def pgbouncer(server, *settings, user="postgres"):
    """In transaction mode, with two server connections that it takes in turn. Yields its URL."""
    port = free_port()
    with _make_folder() as name:
        folder = Path(name)
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port} user={user}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n" + "\n".join(settings)
        )
        process = _start([program("pgbouncer"), "pgbouncer.ini"], folder)
        try:
            wait_until(lambda: listening(port) or process.poll() is not None, "PgBouncer")
            assert process.poll() is None, (folder / "log").read_text()
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            process.kill()
            process.wait()
