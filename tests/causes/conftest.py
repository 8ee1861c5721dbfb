"""Event loops, and PostgreSQL, MariaDB, Redis and a slow HTTP service on loopback."""

import asyncio
import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from helpers import launcher, on_uvloop, profile_of, tool, wait_until

SCHEMA = """
create extension pg_stat_statements;
create table sale as select n as id, md5(n::text) as receipt from generate_series(1, 1000000) n;
create table author (id serial primary key, name text);
create table book (id serial primary key, author_id integer references author);
insert into author (name) select 'author ' || n from generate_series(1, 100) n;
insert into book (author_id) select id from author;
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command, stop_with, **settings):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **settings) as process:
        try:
            yield
        finally:
            process.send_signal(stop_with)


@contextlib.contextmanager
def postgresql():
    import psycopg

    def program(name):
        return tool(name, *glob.glob(f"/usr/lib/postgresql/*/bin/{name}"))

    def connect():
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url) as connection:
            return connection.execute(SCHEMA)

    # It refuses to run as root, and pytest's folders are closed to other users.
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    url = f"postgresql://shop@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        settings = {"user": user, "cwd": data}
        create = [program("initdb"), "--no-sync", "--auth=trust", "--username=shop", data]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **settings)
        options = "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", "-D", data
        options += "-c", "shared_preload_libraries=pg_stat_statements"
        with running(program("postgres"), *options, stop_with=signal.SIGINT, **settings):
            wait_until(connect)
            yield url


@contextlib.contextmanager
def redis():
    port = free_port()
    options = "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--hz", "100"
    with running(tool("redis-server"), *options, stop_with=signal.SIGTERM):
        wait_until(lambda: is_listening(port))
        yield f"redis://127.0.0.1:{port}"


class Delayed(BaseHTTPRequestHandler):
    """Answers /SECONDS after that long. Under /slow-body, the body takes that long again."""

    def do_GET(self):
        time.sleep(seconds := float(urlsplit(self.path).path.rpartition("/")[2]))
        self.send_response(200)
        self.send_header("Content-Length", "1")
        self.end_headers()
        time.sleep(seconds * self.path.startswith("/slow-body"))
        with contextlib.suppress(ConnectionError):  # The client may have timed out.
            self.wfile.write(b"!")

    def log_message(self, *_):
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128
    daemon_threads = False


@contextlib.contextmanager
def upstream():
    with Upstream(("127.0.0.1", 0), Delayed) as server:
        (thread := threading.Thread(target=server.serve_forever, args=[0.05])).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown(), thread.join()


@pytest.fixture(scope="module")
def backends():
    """The environment in which a service finds them."""
    launcher("psycopg")
    with postgresql() as database, redis() as cache, upstream() as partner:
        folder = os.path.join(os.path.dirname(__file__), "services")
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        urls = {"DATABASE": database, "CACHE": cache, "PARTNER": partner}
        yield os.environ | urls | {"PYTHONPATH": path, "NO_PROXY": "127.0.0.1"}


@pytest.fixture(params=[asyncio.run, on_uvloop])
def run(request):
    """Profiles a coroutine function, on each kind of loop."""
    return lambda main: profile_of(lambda: request.param(main()))


@pytest.fixture
def mariadb(tmp_path):
    """The port of a server that has no tables, and lets anybody in."""
    launcher("pymysql")
    port, server = free_port(), tool("mariadbd", "/usr/sbin/mariadbd")
    options = f"--datadir={tmp_path}", "--socket=", f"--port={port}", "--bind-address=127.0.0.1"
    options += "--skip-grant-tables", "--innodb=off", "--default-storage-engine=memory"
    options += ("--user=root",) * (os.geteuid() == 0)
    with running(server, "--no-defaults", *options, stop_with=signal.SIGTERM):
        wait_until(lambda: is_listening(port))
        yield port
