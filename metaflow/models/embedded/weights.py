"""Loads a model's weights. Safetensors are quantised once, and kept. It runs in the engine's process."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from metaflow.errors import UsageError
from metaflow.models.embedded.download import TOKENIZER, fetch, fetch_tokenizer, find_downloaded, remember, size_text
from metaflow.models.embedded.phases import ReportPhase, StartMode, reported
from metaflow.models.embedded.source import shards_of

KEPT_PROMPTS = 4
"""The engine keeps its state after so many of the last replies, for prompts that begin alike. Each can take a GB."""
_QUANTISATIONS = _LARGE, _SMALL, _ANY_WIDTH = "Q4K", "Q6K", "Q8_0"
"""Q4K reads a prompt twice as fast as Q6K, but costs a small model too much of its accuracy. On x86 without VNNI the
engine has no tiled kernel for Q8_0, and reads a prompt no faster than it writes a reply. But the other two need a width
that their blocks divide, and what the engine takes in their place is slower still."""
_BLOCK, _LARGE_BYTES = 256, 3e9
_MANIFEST, _CHOICE = "sizes.json", "file.txt"


def load(model: str, cache: Path, report: ReportPhase, mode: StartMode) -> Any:
    """A mistralrs Runner. `model` is as `resolve_source` gives it."""
    kept = cache / _key(model)
    if mode == "usual" and _is_complete(kept):
        return _load_kept(kept, model, report)
    source = fetch(model, _beside(kept, _CHOICE), report)
    if source.is_file():
        return _load_gguf(source, _beside(kept, TOKENIZER), model, report)
    if mode != "unkept":
        try:
            _keep(source, kept, model, report, rebuild=mode == "rebuild")
        except OSError as error:
            problem = f"The quantised weights cannot be kept ({error}), so every start is slow: set METAFLOW_CACHE_DIR"
            report("load", problem)
        else:
            return _load_kept(kept, model, report)
    with reported("load", f"Loading {model}", report):
        return _runner("Plain", quantisation_for(source), model_id=str(source))


def needs_download(model: str, cache: Path) -> bool:
    """Whether `load` would fetch weights. Unlike the rest of this module, it may be called in the host."""
    kept = cache / _key(model)
    return not (_is_complete(kept) or find_downloaded(model, _beside(kept, _CHOICE)))


def quantisation_for(source: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError):  # the engine says what is wrong with the folder
        if json.loads((source / "config.json").read_bytes())["hidden_size"] % _BLOCK:
            return _ANY_WIDTH
    return _LARGE if _weights_size(source) >= _LARGE_BYTES else _SMALL


def _weights_size(source: Path) -> int:
    return sum(each.stat().st_size for each in source.glob("*.safetensors"))


def _key(model: str) -> str:
    """Changes with the engine's version, whose file format it is, and with the files of a local folder."""
    facts: list[Any] = [model, version("mistralrs"), *_QUANTISATIONS]
    if Path(model).is_absolute():
        facts += [(each.name, each.stat().st_size, each.stat().st_mtime) for each in sorted(Path(model).glob("*.*"))]
    return f"{Path(model).name.partition(':')[0]}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"


def _beside(kept: Path, suffix: str) -> Path:
    return kept.with_name(f"{kept.name}.{suffix}")


def _sizes(folder: Path) -> dict[str, int]:
    return {each.name: each.stat().st_size for each in folder.iterdir() if each.name != _MANIFEST}


def _is_complete(kept: Path) -> bool:
    try:
        return bool(json.loads((kept / _MANIFEST).read_text()).items() <= _sizes(kept).items())
    except (OSError, ValueError, AttributeError):
        return False


def _keep(source: Path, kept: Path, model: str, report: ReportPhase, *, rebuild: bool) -> None:
    """Quantises the weights into `kept`, unless another process does so first."""
    from filelock import FileLock, Timeout

    kept.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_beside(kept, "lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        with reported("wait", f"Waiting for another process that is preparing {model}", report):
            lock.acquire()
    try:
        if rebuild or not _is_complete(kept):
            with reported("quantise", f"Quantising {model} (only this once)", report):
                _quantise(source, kept)
    finally:
        lock.release()


def _quantise(source: Path, kept: Path) -> None:
    """Writes a temporary folder, syncs it and renames it, so that a kill or a power cut leaves all of it or none."""
    from mistralrs import ModelDType

    partial = _beside(kept, "partial")
    for folder in (partial, kept):
        shutil.rmtree(folder, ignore_errors=True)
    partial.mkdir()
    needed = _weights_size(source) * 0.6
    try:
        if shutil.disk_usage(partial).free < needed:
            raise OSError(f"it needs {size_text(needed)} of free space")
        # All the weights are in memory while they are written out. Left to itself, the engine widens them to 32 bits.
        files = {"model_id": str(source), "write_uqff": str(partial / "model.uqff")}
        _runner("Plain", quantisation_for(source), dtype=ModelDType.BF16, **files)
        for template in source.glob("chat_template.*"):
            shutil.copyfile(template, partial / template.name)
        (partial / _MANIFEST).write_text(json.dumps(_sizes(partial)))
        for each in partial.iterdir():
            with each.open("rb+") as file:
                os.fsync(file.fileno())
        partial.rename(kept)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _load_kept(kept: Path, model: str, report: ReportPhase) -> Any:
    with reported("load kept", f"Loading {model}", report):
        return _runner("Plain", None, model_id=str(kept), from_uqff=sorted(map(str, kept.glob("*.uqff"))))


def _load_gguf(file: Path, kept_tokenizer: Path, model: str, report: ReportPhase) -> Any:
    """The engine cannot rebuild every tokenizer from a GGUF file. It then needs the original model's."""

    def load_with(tokenizer: Path | None) -> Any:
        files = {"quantized_model_id": str(file.parent), "quantized_filename": shards_of(file.name)}
        with reported("load", f"Loading {model}", report):
            return _runner("GGUF", None, tokenizer_json=tokenizer and str(tokenizer), **files)

    try:
        return load_with(kept_tokenizer if kept_tokenizer.is_file() else None)
    except ValueError as error:
        if TOKENIZER not in str(error):
            raise
    is_local = Path(model).is_absolute()
    tokenizer = file.with_name(TOKENIZER) if is_local else fetch_tokenizer(model, report)
    if not (tokenizer and tokenizer.is_file()):
        step = "put the" if is_local else "download the file, name it as local/./FILE.gguf, and put the"
        raise UsageError(
            f"the embedded engine cannot read the tokenizer in {file.name}: "
            f"{step} original model's {TOKENIZER} beside it, from that model's files on Hugging Face"
        )
    if not is_local:
        remember(kept_tokenizer, tokenizer.read_bytes())
    return load_with(tokenizer)


def _runner(kind: str, quantisation: str | None, **files: Any) -> Any:
    from mistralrs import Runner, Which

    which = getattr(Which, kind)(**files)
    return Runner(which=which, token_source="none", in_situ_quant=quantisation, prefix_cache_n=KEPT_PROMPTS)
