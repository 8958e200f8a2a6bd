"""Which model is picked, where it is, and what may be sent there."""

import base64
import subprocess
import sys

import pytest

from metaflow.errors import UsageError
from metaflow.models import ModelCatalog, catalog, selection
from metaflow.models.http.endpoints import resolve_endpoint
from metaflow.settings import providers
from metaflow.settings.definitions import Endpoint, Settings
from metaflow.settings.providers import DEFAULT_EMBEDDED, PROVIDERS, SMALLER_EMBEDDED
from tests.models.helpers import KEY, user
from tests.models.server import error

pytestmark = pytest.mark.anyio
KEYED = [each for each in PROVIDERS if each.key_variable]
OPENAI_EXTRAS = {
    "OPENAI_ORG_ID": "org-1",
    "OPENAI_PROJECT_ID": "proj-1",
    "OPENAI_CUSTOM_HEADERS": "X-Team: team-secret",
}


def chosen(**settings):
    """Choosing makes no request."""
    return {name: model for name, (model, _) in ModelCatalog(Settings(**settings), print).choices().items()}


@pytest.mark.parametrize("provider", KEYED, ids=lambda each: each.name)
def test_a_key_picks_its_providers_tiers(server, provider):
    models = chosen(env={provider.key_variable: KEY, "AZURE_OPENAI_ENDPOINT": server.url})
    assert list(models.values()) == [f"{provider.name}/{each}" for each in (*provider.tiers, provider.tiers[2])]


def test_tiers_follow_what_was_named():
    keys = {"OPENAI_API_KEY": KEY, "GROQ_API_KEY": KEY}
    assert chosen(env=keys)["small"].startswith("openai/")
    assert chosen(env=keys, big="groq/x")["small"].startswith("groq/")
    assert set(chosen(env=keys, model="ollama/x").values()) == {"ollama/x"}
    assert set(chosen(small="ollama/x").values()) == {"ollama/x"}
    assert chosen(model="ollama/x", big="sage", aliases={"sage": "ollama/y"})["architect"] == "ollama/y"


def test_with_no_key_the_embedded_engine_runs_or_both_ways_out_are_named(monkeypatch):
    monkeypatch.setattr(selection, "has_embedded_engine", lambda: True)
    monkeypatch.setattr(catalog, "has_embedded_engine", lambda: True)
    for gib, wanted in [(15.5, DEFAULT_EMBEDDED), (11.6, DEFAULT_EMBEDDED), (7.7, SMALLER_EMBEDDED)]:
        monkeypatch.setattr(selection, "total_memory", lambda gib=gib: gib * 2**30)
        assert set(chosen(env={"OPENAI_API_KEY": " "}).values()) == {wanted}
    monkeypatch.setattr(selection, "has_embedded_engine", lambda: False)
    with pytest.raises(UsageError, match=r"OPENAI_API_KEY.*`local` extra"):
        chosen()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "gpt-6"}, "write PROVIDER/NAME"),
        ({"model": "openai/"}, "write PROVIDER/NAME"),
        ({"model": "opnai/x"}, "no provider 'opnai': use one of openai"),
        ({"model": "groq/x", "env": {"OPENAI_API_KEY": KEY}}, "set GROQ_API_KEY"),
        ({"model": "azure/x", "env": {"AZURE_OPENAI_API_KEY": KEY}}, "set AZURE_OPENAI_ENDPOINT"),
        ({"model": "a", "aliases": {"a": "b", "b": "a"}}, "circle"),
        ({"aliases": {"big": "ollama/x"}}, "cannot be an alias"),
        ({"env": {"OPENAI_API_KEY": f"{KEY}\nmore"}}, "line break"),
        ({"env": {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}}, "pass -m openai/NAME"),
        ({"env": {"OPENAI_BASE_URL": "127.0.0.1:1"}}, "OPENAI_BASE_URL is not a URL"),
        ({"env": {"OPENAI_BASE_URL": "http://127.0.0.1:port"}}, "OPENAI_BASE_URL is not a URL"),
        ({"env": {"OPENAI_API_KEY": KEY, "OPENAI_CUSTOM_HEADERS": "no good: 1"}}, "NAME: VALUE"),
    ],
)
def test_a_bad_choice_fails_before_any_call(settings, words):
    with pytest.raises(UsageError, match=words) as raised:
        chosen(**settings)
    assert KEY not in str(raised.value)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UsageError, match="no model 'smal': the names are small, medium, big"):
        ModelCatalog(Settings(mock=True), print).get("smal")


@pytest.mark.parametrize(
    ("provider", "given", "url"),
    [
        ("ollama", "box", "http://box:11434/v1"),
        ("ollama", "box:7", "http://box:7/v1"),
        ("ollama", "box/", "http://box:11434/v1"),
        ("ollama", ":7", "http://localhost:7/v1"),
        ("ollama", "[::1]", "http://[::1]:11434/v1"),
        ("azure", "https://mine.invalid/", "https://mine.invalid/openai/v1"),
    ],
)
def test_a_url_is_read_as_its_vendor_reads_it(provider, given, url):
    env = {"OLLAMA_HOST": given, "AZURE_OPENAI_ENDPOINT": given, "AZURE_OPENAI_API_KEY": KEY}
    assert resolve_endpoint(provider, Settings(env=env)).url == url


@pytest.fixture
def openai_variables(monkeypatch):
    """The SDK reads these from the process, whatever the server."""
    for name, value in (OPENAI_EXTRAS | {"OPENAI_API_KEY": f"{KEY}-process", "OPENAI_ADMIN_KEY": "admin"}).items():
        monkeypatch.setenv(name, value)
    return OPENAI_EXTRAS | {"ANTHROPIC_WORKSPACE_ID": "work-1"}


@pytest.mark.parametrize("name", [*(each.name for each in PROVIDERS), "mine"])
async def test_a_server_gets_its_own_key_and_no_others_headers(connect, server, openai_variables, name):
    await connect("ok", f"{name}/x", env=openai_variables, providers={"mine": Endpoint(server.url)}).ask()
    plain = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent"}
    own = {} if name in ("ollama", "mine") else {"authorization": f"Bearer {KEY}-{name}"}
    own |= {"anthropic-workspace-id": "work-1"} if name == "anthropic" else {}
    assert {header: value for header, value in server.requests[0].headers.items() if header not in plain} == own


async def test_openai_itself_gets_its_headers(connect, server, openai_variables, monkeypatch):
    moved = (providers.Provider(**vars(PROVIDERS[0]) | {"url": server.url}), *PROVIDERS[1:])
    monkeypatch.setattr(providers, "PROVIDERS", moved)
    await connect(env=openai_variables).ask(max_tokens=9)
    sent = server.requests[0]
    assert [sent.headers[each] for each in ("openai-organization", "openai-project", "x-team")] == [
        "org-1", "proj-1", "team-secret",
    ]  # fmt: skip
    assert sent["max_completion_tokens"] == 9


async def test_a_server_needs_no_key(connect, server, openai_variables):
    await connect(env={"OPENAI_API_KEY": ""}).ask()
    assert "authorization" not in server.requests[0].headers


async def test_secrets_in_a_url_are_sent_and_never_shown(connect, server):
    url = server.url.replace("//", "//me:pass%20word-1@") + "/chat/completions/?api-key=query-secret&v=1"
    script = [lambda body: error(404, f"Cannot POST {body.path} as {body.headers['authorization']} pass word-1")] * 2
    with pytest.raises(UsageError) as raised:
        await connect(script, "mine/x", providers={"mine": Endpoint(url)}).ask()
    pair = base64.b64encode(b"me:pass word-1").decode()
    assert server.requests[0].path == "/v1/chat/completions?api-key=query-secret&v=1"
    assert server.requests[0].headers["authorization"] == f"Basic {pair}"
    assert not any(each in str(raised.value) for each in ("word-1", "query-secret", pair))


@pytest.mark.parametrize(
    ("provider", "field", "message", "then"),
    [
        ("openai", "max_tokens", "Unsupported: 'max_tokens'. Use 'max_completion_tokens'", "max_completion_tokens"),
        ("azure", "max_completion_tokens", "Unrecognized request argument: max_completion_tokens", "max_tokens"),
        ("anthropic", "temperature", "`temperature` is deprecated for this model", "max_tokens"),
    ],
)
async def test_a_refused_parameter_is_remembered(connect, server, provider, field, message, then):
    probe = connect(lambda body: error(400, message) if field in body else "ok", f"{provider}/x")
    for _ in range(2):
        assert (await probe.ask(max_tokens=9, temperature=0))["text"] == "ok"
    assert [each.get(then) for each in server.requests[1:]] == [9, 9]
    assert sum("temperature" in each for each in probe.notes) == (field == "temperature")


async def test_a_cap_above_the_models_own_is_lowered(connect, server):
    refusal = error(400, "max_tokens is too large: 9000. This model supports at most 4096 completion tokens")
    probe = connect(lambda body: refusal if body["max_tokens"] > 4096 else "ok")
    for _ in range(2):
        await probe.ask(max_tokens=9000)
    assert [each["max_tokens"] for each in server.requests] == [9000, 4096, 4096]


async def test_a_model_with_no_system_role(connect, server):
    probe = connect([error(400, "System role not supported"), "ok"])
    await probe.ask([{"role": "system", "content": "Be brief."}, user("hi")])
    assert server.requests[1]["messages"] == [user("Be brief.\n\nhi")]


async def test_ollamas_silent_truncation_is_warned_of_once(connect):
    probe = connect("ok", "ollama/x")
    await probe.ask()
    assert probe.notes == []
    for _ in range(2):
        await probe.ask("word " * 5000)
    assert ["OLLAMA_CONTEXT_LENGTH" in each for each in probe.notes] == [True]


def test_choosing_models_loads_no_sdk():
    code = (
        "import sys; from metaflow.models import ModelCatalog; from metaflow.settings import Settings\n"
        "ModelCatalog(Settings(model='ollama/x'), print).choices()\n"
        "print({'openai', 'aiohttp', 'tenacity', 'genai_prices', 'mistralrs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(("limit", "is_lower"), [("1000000\n", True), ("max\n", False)])
def test_a_containers_limit_counts_as_its_memory(monkeypatch, tmp_path, limit, is_lower):
    pytest.importorskip("psutil", reason="needs the `local` extra")
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(selection, "_CONTAINER_LIMIT", tmp_path / "memory.max")
    assert (selection.total_memory() == 1_000_000) == is_lower
