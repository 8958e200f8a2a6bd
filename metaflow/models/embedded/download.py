"""Fetches a model's files from Hugging Face, into the hub's own cache."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from metaflow.errors import UsageError
from metaflow.models.embedded.phases import ReportPhase, reported
from metaflow.models.embedded.source import HubName, choose_gguf, shards_of

BUGS = (AssertionError, AttributeError, LookupError, NameError, TypeError)
"""Errors that mean a mistake in our code or a changed library. The engine and the hub report failures with others."""
TOKENIZER = "tokenizer.json"
_SUFFIXES = (".json", ".safetensors", ".jinja")


def find_downloaded(model: str, choice: Path) -> Path | None:
    """The folder of safetensors, or the GGUF file, if all of it is on this machine.

    `choice` is where `fetch` notes which GGUF file the name stands for. Only the hub's listing can tell.
    """
    if Path(model).is_absolute():
        return Path(model)
    import huggingface_hub as hub

    name = HubName.parse(model)
    config = None if name.wants_gguf else hub.try_to_load_from_cache(name.repository, "config.json")
    if isinstance(config, str) and _has_weights(Path(config).parent):
        return Path(config).parent
    if not (file := name.file or (choice.read_text(encoding="utf-8") if choice.is_file() else None)):
        return None
    shards = [hub.try_to_load_from_cache(name.repository, each) for each in shards_of(file)]
    return Path(str(shards[0])) if all(isinstance(each, str) for each in shards) else None


def fetch(model: str, choice: Path, report: ReportPhase) -> Path:
    """As `find_downloaded`, but it downloads what is missing."""
    if downloaded := find_downloaded(model, choice):
        return downloaded
    import huggingface_hub as hub

    name = HubName.parse(model)
    report("download", f"Looking up {name.repository} on Hugging Face", 0.0)
    with _hub_errors(name.repository):
        sizes = {
            each.rfilename: each.size for each in hub.model_info(name.repository, files_metadata=True).siblings or ()
        }
        # Repositories also hold ONNX exports, training logs and second copies of the weights.
        files = [
            each for each in sizes if each.endswith(_SUFFIXES) and "/" not in each and not each.startswith("consol")
        ]
        if not name.wants_gguf and any(each.endswith(".safetensors") for each in files):
            return _download(name.repository, {each: sizes[each] for each in files}, report).parent
        if not any(each.endswith(".gguf") for each in sizes):
            wanted = "GGUF" if name.wants_gguf else "safetensors or GGUF"
            raise UsageError(f"{name.repository} has no {wanted} weights: name a repository that has")
        chosen = choose_gguf(name.repository, sizes, name.file, name.quantisation)
        remember(choice, chosen.encode())
        return _download(name.repository, {each: sizes.get(each) for each in shards_of(chosen)}, report)


def fetch_tokenizer(model: str, report: ReportPhase) -> Path | None:
    """For a repository of GGUF files: its own tokenizer.json, or that of the base model that its card names."""
    import huggingface_hub as hub

    repository = HubName.parse(model).repository
    report("download", f"Looking up the tokenizer of {repository} on Hugging Face", 0.0)
    with _hub_errors(repository):
        info = hub.model_info(repository)
    if not any(each.rfilename == TOKENIZER for each in info.siblings or ()):
        base = info.card_data.get("base_model") if info.card_data else None
        bases = [base] if isinstance(base, str) else base or []
        if len(bases) != 1:
            return None
        repository = bases[0]
    with _hub_errors(repository):
        return Path(hub.hf_hub_download(repository, TOKENIZER))


def remember(path: Path, content: bytes) -> None:
    """Keeps what a later start needs to work offline. Without it, that start only has to ask the hub again."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_name(f"{path.name}.{os.getpid()}")).write_bytes(content)
        partial.replace(path)


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    import huggingface_hub as hub

    try:
        yield
    except hub.errors.GatedRepoError:
        raise UsageError(f"{repository} is gated: accept its terms on Hugging Face and set HF_TOKEN") from None
    except hub.errors.RepositoryNotFoundError:
        raise UsageError(
            f"Hugging Face has no model {repository}: check the name, or set HF_TOKEN if it is private"
        ) from None
    except (UsageError, *BUGS):
        raise
    except Exception as error:  # the hub's client lets its transport's and the disk's errors through
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"cannot download {repository} ({reason}): check the name, the network and the disk, and try again"
        ) from None


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    shards = set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return all((folder / name).exists() for name in (*shards, TOKENIZER, "tokenizer_config.json"))


def _download(repository: str, listed: dict[str, int | None], report: ReportPhase) -> Path:
    """Downloads the files, whose sizes are as the hub lists them, and returns the path of the first."""
    import huggingface_hub as hub

    sizes = {name: size or _size_by_head(repository, name) for name, size in listed.items()}
    total = sum(sizes.values())
    size = f" ({size_text(total)})" if total else ""
    report(
        "download", f"Downloading {repository}{size} from Hugging Face to {hub.constants.HF_HUB_CACHE}, only this once"
    )
    text, done, last_report, lock = f"Downloading {repository}", 0.0, 0.0, threading.Lock()

    class Bar(hub.utils.tqdm):  # type: ignore[misc,name-defined]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

        def update(self, count: float | None = 1) -> None:
            nonlocal done, last_report
            with lock:
                done += count or 0
                if total and done and time.monotonic() - last_report > 0.25:
                    last_report = time.monotonic()
                    report("download", text, min(done / total, 0.99))

    paths = {}
    with reported("download", text, report):
        for name in sorted(sizes, key=sizes.__getitem__):  # weights last, so that with them a folder is complete
            before = done
            paths[name] = hub.hf_hub_download(repository, name, tqdm_class=Bar)
            done = max(done, before + sizes[name])
    return Path(paths[next(iter(listed))])


def _size_by_head(repository: str, name: str) -> int:
    """A mirror may list files without their sizes, and then there would be no progress to show."""
    import huggingface_hub as hub

    if not name.endswith((".safetensors", ".gguf")):
        return 0
    return hub.get_hf_file_metadata(hub.hf_hub_url(repository, name)).size or 0


def size_text(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
