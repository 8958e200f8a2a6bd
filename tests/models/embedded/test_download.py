"""Downloads, through the hub's real client, from a stand-in for Hugging Face on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from metaflow.errors import UsageError
from tests.models.embedded.helpers import loaded, steps

pytestmark = pytest.mark.anyio

COMMIT = "a" * 40
REPOSITORIES = {
    "o/plain": {
        **dict.fromkeys(["config.json", "tokenizer_config.json", "model.safetensors", "a-Q4_K_M.gguf"], "{}"),
        "tokenizer.json": "the original",
    },
    "o/many": dict.fromkeys(["README.md", "a-Q4_K_M.gguf", "a-Q8_0.gguf", "big/a-F16.gguf"], "GGUF"),
    "o/unusual": dict.fromkeys(["a-Q5_K.gguf", "a-Q6_K.gguf"], "GGUF"),
    "o/strange": {"a.gguf": "GGUF with a strange tokenizer"},
    "o/onnx": {"model.onnx": "?"},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path).path.strip("/").split("/")
        is_listing = parts[0] == "api"
        name = "/".join(parts[2:4] if is_listing else parts[:2])
        files, body = REPOSITORIES.get(name), b""
        if files and is_listing:
            siblings = [{"rfilename": each, "size": len(text)} for each, text in files.items()]
            body = json.dumps({"id": name, "siblings": siblings, "cardData": {"base_model": ["o/plain"]}}).encode()
        elif files:
            body = files["/".join(parts[4:])].encode()
            if self.command == "GET":
                self.server.fetched.append("/".join(parts[4:]))
        self.send_response(200 if files else 404)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(self.path.encode()).hexdigest()}
        for header, value in (headers if files else {"X-Error-Code": "RepoNotFound"}).items():
            self.send_header(header, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.fetched = []
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield hub.fetched
        hub.shutdown()


@pytest.mark.parametrize(
    ("model", "files"),
    [
        ("o/plain", {"config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors"}),
        ("o/many", {"a-Q4_K_M.gguf"}),
        ("o/many:q8_0", {"a-Q8_0.gguf"}),
        ("o/many/big/a-F16.gguf", {"big/a-F16.gguf"}),
        ("o/strange", {"a.gguf", "tokenizer.json"}),
    ],
)
async def test_only_what_is_needed_is_downloaded_and_the_next_start_is_offline(
    start, fetched, monkeypatch, model, files
):
    assert "Downloading" in await steps(start(f"local/{model}"))
    assert set(fetched) == files
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert await steps(start(f"local/{model}")) == ["Loading"]
    if model == "o/strange":
        assert Path(loaded()[-1]["tokenizer_json"]).read_text() == "the original"


async def test_a_repository_means_the_same_file_whatever_else_was_downloaded(start, fetched):
    await steps(start("local/o/many:Q8_0"))
    await steps(start("local/o/many"))
    assert loaded()[-1]["quantized_filename"] == ["a-Q4_K_M.gguf"]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("o/unusual", "as in local/o/unusual/a-Q5_K.gguf. They are: a-Q5_K.gguf, a-Q6_K.gguf"),
        ("o/many:Q2_K", "name one of the GGUF files of o/many"),
        ("o/onnx", "has no safetensors or GGUF weights"),
        ("o/absent", "Hugging Face has no model o/absent"),
    ],
)
async def test_a_name_that_does_not_say_what_to_download(start, fetched, model, words):
    with pytest.raises(UsageError, match=words):
        await start(f"local/{model}").ask()
    assert fetched == []
