"""Stands in for mistral.rs inside the real worker process. It repeats the prompt, or obeys it.

If the working folder has a replies.json, it gives those replies in turn. It logs what it loads and what it is asked.
"""

import itertools
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

ChatCompletionRequest = SimpleNamespace
Which = SimpleNamespace(Plain=SimpleNamespace, GGUF=SimpleNamespace)
ModelDType = SimpleNamespace(BF16="BF16")


class Runner:
    def __init__(self, which, **options):
        print("noise on stdout")
        _log("loaded.jsonl", which)
        self._replies = iter(json.loads(Path("replies.json").read_text())) if Path("replies.json").exists() else None
        if hasattr(which, "quantized_filename"):
            _load_gguf(which)
            return
        if "broken" in (config := (Path(which.model_id) / "config.json").read_text()):
            raise ValueError("unknown architecture")
        if hasattr(which, "write_uqff"):
            if "stall" in config:
                time.sleep(3600)
            if "die" in config:
                os._exit(9)
            Path(which.write_uqff).write_text("weights")
            Path(which.write_uqff).with_name("config.json").write_text("{}")
        if any(Path(each).read_text() != "weights" for each in getattr(which, "from_uqff", ())):
            os._exit(101)

    def max_sequence_length(self):
        return 2048

    def send_chat_completion_request(self, request):
        _log("requests.jsonl", request)
        prompt = request.messages[-1]["content"]
        if self._replies:
            reply = next(self._replies) if request.max_tokens > 1 else "."
            return self._endless() if reply is None else iter([*map(_chunk, reply), _chunk("", "stop")])
        if prompt == "read slowly":
            time.sleep(2)
        if prompt == "die":
            os._exit(9)
        if prompt == "be another version":
            return iter([SimpleNamespace()])
        if prompt == "be cancelled":
            return iter([_chunk("half", "canceled")])
        if prompt == "go on for ever":
            return self._endless()
        if request.messages[0]["role"] == "system":
            raise ValueError("System role not supported")
        said = json.dumps(vars(request)) if prompt == "show the request" else prompt
        return iter([*map(_chunk, said), _chunk("", "stop")])

    def _endless(self):
        try:
            for number in itertools.count():
                yield _chunk("on " if self._replies else f"{number} ")
                time.sleep(0.01)
        finally:
            Path("dropped").touch()


def _load_gguf(which):
    content = Path(which.quantized_model_id, which.quantized_filename[0]).read_text()
    if "stall" in content:
        time.sleep(3600)
    if "cut short" in content:
        raise ValueError("a tensor is outside the file")
    if "strange tokenizer" in content and not which.tokenizer_json:
        raise ValueError("GGUF BPE pre-tokenizer `strange` is not supported; use the original tokenizer.json")


def _log(name, arguments):
    with Path(name).open("a") as file:
        file.write(json.dumps(vars(arguments)) + "\n")


def _chunk(text, finish=None):
    choice = SimpleNamespace(delta=SimpleNamespace(content=text), finish_reason=finish)
    return SimpleNamespace(choices=[choice], usage=SimpleNamespace(prompt_tokens=3, completion_tokens=2))
