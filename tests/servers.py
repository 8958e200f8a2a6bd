"""Real PostgreSQL and Temporal servers on loopback. `.ci/run` installs them; without them their tests are skipped."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_POSTGRES = os.environ.get("METAFLOW_TEST_POSTGRES")
"""The folder of initdb and pg_ctl, if they are not on PATH."""


def postgres_missing():
    if not find_spec("psycopg"):
        return "the `postgres` extra is not installed"
    return None if shutil.which("initdb", path=_POSTGRES) else "PostgreSQL's initdb is not on PATH"


def temporal_missing():
    if not find_spec("temporalio"):
        return "the `temporal` extra is not installed"
    return None if shutil.which("temporal") else "the `temporal` program is not on PATH"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __enter__(self):
        self.port, self._folder = free_port(), Path(tempfile.mkdtemp(prefix="metaflow-postgres-"))
        self._programs, self._user = Path(shutil.which("initdb", path=_POSTGRES)).parent, {}
        if os.geteuid() == 0:  # it refuses to run as root, and nobody else may be able to reach root's folders
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid}
            if any(not each.stat().st_mode & 0o001 for each in self._programs.parents):
                raise RuntimeError(
                    f"as root, PostgreSQL must be installed where any user can read it: {self._programs}"
                )
        self._run("initdb", "--auth=trust", "--username=test", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *raised):
        with suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate", "--wait")

    def new_database(self):
        import psycopg

        name, server = f"test_{uuid.uuid4().hex[:12]}", f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder, **self._user)


class Temporal:
    def __enter__(self):
        self._port, self._folder = free_port(), tempfile.TemporaryDirectory(prefix="metaflow-temporal-")
        self.address = f"127.0.0.1:{self._port}"
        self.start()
        return self

    def __exit__(self, *raised):
        self.crash()
        self._folder.cleanup()

    def start(self):
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self._port)]
        command += ["--db-filename", f"{self._folder.name}/state.db", "--sqlite-pragma", "synchronous=OFF"]
        env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self._process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 120
        while self.command("operator", "namespace", "describe", "--namespace", "default").returncode:
            assert self._process.poll() is None and time.monotonic() < deadline, "Temporal did not start"
            time.sleep(0.3)

    def crash(self):
        self._process.kill()
        self._process.wait()

    def command(self, *arguments):
        return subprocess.run(["temporal", *arguments, "--address", self.address], capture_output=True, text=True)
