"""What the name after `local/` stands for: a folder, a GGUF file, or a repository on Hugging Face."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from metaflow.errors import UsageError

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/((?:\w[\w.+-]*/)*\w[\w.+-]*\.gguf)|:(\w+))?")
_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf\Z)")
_USUAL_GGUF = "Q4_K_M"
_MOST_LISTED = 12


@dataclass(frozen=True)
class HubName:
    """OWNER/NAME, OWNER/NAME/FILE.gguf or OWNER/NAME:QUANTISATION."""

    repository: str
    file: str | None
    quantisation: str | None

    @classmethod
    def parse(cls, model: str) -> "HubName":
        match = _HUB_NAME.fullmatch(model)
        if not match or match[1].endswith(".gguf"):
            raise UsageError(
                f"local/{model} names no model: write local/OWNER/NAME as on Hugging Face, local/./FOLDER, "
                "or local/./FILE.gguf"
            )
        return cls(match[1], match[2], match[3])

    @property
    def wants_gguf(self) -> bool:
        return bool(self.file or self.quantisation)


def resolve_source(model: str, folder: str) -> str:
    """An absolute path, or a `HubName` as text.

    A path is written as one (`./`, `/` or `~`), so that no file in the working folder can pose as a model.
    """
    if not (model.startswith((".", "~")) or Path(model).is_absolute()):
        HubName.parse(model)
        return model
    path = Path(folder) / Path(model).expanduser()
    if path.suffix == ".gguf":
        return str(_checked_gguf(path.parent.resolve() / path.name))  # the hub's cache links to files with no suffix
    path = path.resolve()
    names = [each.name for each in path.glob("*.gguf")]
    if names and not any(path.glob("*.safetensors")):
        return str(_checked_gguf(path / choose_gguf(model, names)))
    if not (path / "config.json").is_file():
        raise UsageError(
            f"{path} holds no config.json: name a folder with a model's safetensors and tokenizer, or a .gguf file"
        )
    return str(path)


def _checked_gguf(path: Path) -> Path:
    for name in shards_of(path.name):
        try:
            with path.with_name(name).open("rb") as file:
                start = file.read(4)
        except OSError as error:
            raise UsageError(f"cannot read {path.with_name(name)} ({error.strerror}): check the path") from None
        if start != b"GGUF":
            raise UsageError(f"{path.with_name(name)} is not a GGUF file: download it again")
    return path


def shards_of(name: str) -> list[str]:
    """All the files of a GGUF model, given one of them. A large model is split into NAME-00001-of-00003.gguf and on."""
    if not (shard := _SHARD.search(name)):
        return [name]
    return [_SHARD.sub(f"-{number:05}-of-{shard[1]}", name) for number in range(1, int(shard[1]) + 1)] or [name]


def choose_gguf(place: str, files: Iterable[str], file: str | None = None, quantisation: str | None = None) -> str:
    """The one of `files` that is asked for. If none is: the only one, or else the one at the usual 4 bits."""
    models = sorted(
        {shards_of(each)[0] for each in files if each.endswith(".gguf") and "mmproj" not in PurePosixPath(each).name}
    )
    if file:
        found = [each for each in models if file in shards_of(each)]
    elif quantisation or len(models) > 1:
        word = re.compile(rf"(?<![a-z\d]){quantisation or _USUAL_GGUF}(?!\w)", re.IGNORECASE)
        found = list(filter(word.search, models))
    else:
        found = models
    if len(found) == 1:
        return found[0]
    if not models:
        raise UsageError(f"{place} has no GGUF file of a language model: check the name")
    listed = ", ".join(models[:_MOST_LISTED]) + (", and more" if len(models) > _MOST_LISTED else "")
    raise UsageError(f"name one of the GGUF files of {place}, as in local/{place}/{models[0]}. They are: {listed}")
