"""Token counts for servers that report none."""

import json

from metaflow.models.types import Request
from metaflow_sandbox.language.text import count_tokens

_PER_MESSAGE = 4


def estimate_input(request: Request) -> int:
    texts = [str(message.get("content") or "") for message in request.messages]
    structures = [*request.tools, *(call for each in request.messages for call in each.get("tool_calls") or ())]
    texts += [json.dumps(each, ensure_ascii=False) for each in structures]
    texts.append(request.schema.text if request.schema else "")
    return sum(map(count_tokens, texts)) + _PER_MESSAGE * len(request.messages)
