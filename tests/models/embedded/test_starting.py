"""How a start ends: quantised and kept, from a GGUF file, or with a message."""

import asyncio
import json
from pathlib import Path

import pytest

from metaflow.errors import UsageError
from metaflow.models.embedded import engine, phases
from metaflow.models.embedded.phases import StallDetector
from metaflow.models.embedded.weights import quantisation_for
from tests.models.embedded.helpers import loaded, steps

pytestmark = pytest.mark.anyio


async def test_weights_are_quantised_once_until_the_model_changes(start):
    assert await steps(start()) == ["Quantising", "Loading"]
    assert await steps(start()) == ["Loading"]
    Path("tiny/config.json").write_text("{ }")
    assert await steps(start()) == ["Quantising", "Loading"]


@pytest.mark.parametrize("damage", ["cut", "WEIGHTS"], ids=["cut short", "same size"])
async def test_damaged_weights_are_made_again(start, damage):
    await steps(start())
    next(Path("cache").rglob("*.uqff")).write_text(damage)
    assert (await steps(start()))[-2:] == ["Quantising", "Loading"]


async def test_it_runs_with_nowhere_to_keep_weights(start):
    Path("cache").write_text("a file")
    probe = start()
    await steps(probe)
    assert "set METAFLOW_CACHE_DIR" in probe.notes[1]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("local/./tiny", r"cannot load .*\(unknown architecture\)"),
        ("local/./absent", "holds no config.json"),
        ("local/tiny", "write local/OWNER/NAME"),
        ("local/models/tiny.gguf", "local/./FILE.gguf"),
        ("local/owner/name/../tiny.gguf", "names no model"),
        ("local/./absent.gguf", r"cannot read .*absent.gguf \(No such file"),
        ("local/./part.gguf", "if the file is incomplete, download it again"),
        ("local/./pointer.gguf", "is not a GGUF file: download it again"),
    ],
)
async def test_a_model_that_cannot_be_loaded(start, model, words):
    Path("tiny/config.json").write_text("broken")
    Path("part.gguf").write_text("GGUF, cut short")
    Path("pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UsageError, match=words):
        await start(model).ask()


@pytest.mark.parametrize(
    ("width", "size", "wanted"), [(2048, 3.4e9, "Q4K"), (1024, 1.2e9, "Q6K"), (576, 3.4e9, "Q8_0"), ("null", 0, "Q6K")]
)
def test_the_bits_suit_the_size_and_the_width(tmp_path, width, size, wanted):
    (tmp_path / "config.json").write_text(f'{{"hidden_size": {width}}}')
    with (tmp_path / "model.safetensors").open("wb") as sparse:
        sparse.truncate(int(size))
    assert quantisation_for(tmp_path) == wanted


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(phases, "IDLE_SECONDS", 4)
    monkeypatch.setattr(engine, "_REMINDER_SECONDS", 2)


@pytest.mark.parametrize(("fault", "reason"), [("stall", "no progress for 4 s"), ("die", "lack of memory")])
async def test_weights_that_cannot_be_written_out_are_loaded_as_they_are(start, impatient, fault, reason):
    Path("tiny/config.json").write_text(json.dumps({"when writing": fault}))
    probe = start()
    assert (await probe.ask("hi"))["text"] == "hi"
    assert any(reason in each and "not kept" in each for each in probe.notes)
    assert loaded()[-1].keys() == {"model_id"}


async def test_a_stalled_load_is_reported_while_it_lasts_and_ends_with_a_message(start, impatient):
    Path("stall.gguf").write_text("GGUF stall")
    probe = start("local/./stall.gguf")
    with pytest.raises(UsageError, match=r"cannot load .*stall.gguf \(it made no progress for 4 s\): close other"):
        async with asyncio.timeout(120):
            await probe.ask()
    assert any(each.startswith("Loading") and each.endswith(", 2 s so far") for each in probe.notes)


@pytest.mark.parametrize(
    ("phase", "cpu_a_second", "ends_after"),
    [("load", 0, 45), ("load", 0.01, 7200), ("quantise", 2, 7200), ("download", 0, 360), ("wait", 0, 7200)],
)
def test_a_phase_has_stalled_when_it_is_idle_or_endless(phase, cpu_a_second, ends_after):
    detector = StallDetector(phase)
    seconds = (each for each in range(1, 10_000) if detector.stalled_for(1, each * cpu_a_second))
    assert next(seconds, None) == ends_after


@pytest.mark.parametrize(
    ("files", "model", "wanted"),
    [
        (["a.gguf"], "gguf/a.gguf", ["a.gguf"]),
        (["a.gguf", "mmproj-a.gguf"], "gguf", ["a.gguf"]),
        (["a-Q8_0.gguf", "a-q4_k_m.gguf", "a-IQ4_K_M.gguf"], "gguf", ["a-q4_k_m.gguf"]),
        (parts := ["a-00001-of-00002.gguf", "a-00002-of-00002.gguf"], f"gguf/{parts[1]}", parts),
    ],
)
async def test_a_gguf_file_is_loaded_as_it_is(start, files, model, wanted):
    Path("gguf").mkdir()
    for name in files:
        Path("gguf", name).write_text("GGUF")
    assert await steps(start(f"local/./{model}")) == ["Loading"]
    assert [each["quantized_filename"] for each in loaded()] == [wanted]


async def test_a_link_to_a_gguf_file_keeps_its_name(start):
    Path("blob").write_text("GGUF")
    Path("a.gguf").symlink_to("blob")
    await steps(start("local/./a.gguf"))
    assert loaded()[0]["quantized_filename"] == ["a.gguf"]


async def test_a_tokenizer_that_the_engine_cannot_rebuild_is_taken_from_beside_the_file(start):
    Path("a.gguf").write_text("GGUF with a strange tokenizer")
    with pytest.raises(UsageError, match=r"put the original model's tokenizer\.json beside it"):
        await start("local/./a.gguf").ask()
    Path("tokenizer.json").write_text("{}")
    await steps(start("local/./a.gguf"))
    assert loaded()[-1]["tokenizer_json"] == str(Path("tokenizer.json").resolve())
