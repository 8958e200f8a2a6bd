"""The studio as a user meets it: a real process, reached over HTTP or through Chromium."""

import base64
import http.client
import json
import os
import shutil
import signal
import tempfile
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from tests.harness import eventually, start

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
REAL = os.environ.get("METAFLOW_TEST_REAL") == "1"


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Studio:
    def __init__(self, *arguments, **options):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed by stop)
        self.process = start("studio", "--port", 0, "--no-browser", *arguments, stderr=self._errors, **options)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.stop()
        parts = urlsplit(self.url)
        self.port, self.token = parts.port, parse_qs(parts.query)["token"][0]

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        if not self._errors.closed:
            self.stop()

    def stop(self):
        """Gives what it wrote to stderr."""
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()
        with self._errors as errors:
            errors.seek(0)
            written = errors.read()
        assert "Traceback" not in written, written
        return written

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            given = {"Authorization": f"Bearer {self.token}"} | (headers or {})
            payload = body if isinstance(body, bytes | None) else json.dumps(body)
            connection.request(method, path, payload, {name: value for name, value in given.items() if value})
            response = connection.getresponse()
            return Answer(response.status, dict(response.getheaders()), response.read())
        finally:
            connection.close()

    def get(self, path):
        answer = self.request("GET", f"/api/{path}")
        assert answer.status == 200, answer.body
        return answer.json

    def post(self, path, **body):
        answer = self.request("POST", f"/api/{path}", body)
        assert answer.status in (200, 201), answer.body
        return answer.json

    def refusal(self, path, **body):
        answer = self.request("POST", f"/api/{path}", body)
        assert answer.status == 400, answer.body
        return answer.json["error"]

    def settled(self, run):
        """The run, once it has ended or waits."""
        eventually(lambda: self.get(f"runs/{run}/events")["status"] not in ("running", "queued"))
        return self.get(f"runs/{run}")

    def run(self, **job):
        return self.settled(self.post("runs", **job)["run"])

    def decide(self, run, action, value=None):
        self.post(f"runs/{run['run']}/decide", request=run["waiting"][0]["id"], action=action, value=value)
        return self.settled(run["run"])


def upload(input_, name, text):
    return {"input": input_, "name": name, "data": base64.b64encode(text.encode()).decode()}


def workflow(name, source, folder="."):
    os.makedirs(f"{folder}/metaflow-workflows", exist_ok=True)  # noqa: PTH103
    with open(f"{folder}/metaflow-workflows/{name}.py", "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write(source)
    return name


def launch(playwright):
    # Chromium's own sandbox cannot start as root, and it is given none but the test's own pages.
    return playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=False)
