"""An MCP server over stdio with no SDK, so that it starts at once and can misbehave. Its argument says how."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ANY = {"type": "object"}
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
LOOKAHEAD = {"type": "object", "properties": {"id": {"type": "string", "pattern": "(?=a)a"}}, "required": ["id"]}
READS = {"annotations": {"readOnlyHint": True}}
TOOLS = [
    {"name": "echo", "inputSchema": ANY, **READS},
    {"name": "reply", "inputSchema": ANY, "annotations": {"destructiveHint": False}},
    {"name": "typed", "inputSchema": ANY, "outputSchema": COUNT},
    {"name": "picky", "inputSchema": LOOKAHEAD},
    {"name": "hang", "inputSchema": ANY},
    {"name": "die", "inputSchema": ANY},
]


def call(params):
    if params["name"] == "die":
        sys.exit("out of memory")
    if params["name"] in ("reply", "typed"):
        return params["arguments"]
    if params["name"] == "hang":
        return None
    seen = {"params": params, "env": dict(os.environ), "argv": sys.argv[1:]}
    return {"result": {"content": [{"type": "text", "text": json.dumps(seen)}]}}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "raw", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        at = int(params.get("cursor") or 0)
        following = "2" if mode == "circles" and at == 4 else str(at + 2) if at < 4 else None
        return {"result": {"tools": TOOLS[at : at + 2], "nextCursor": following}}
    return call(params) if method == "tools/call" else {"error": {"code": -32601, "message": "Method not found"}}


mode = sys.argv[1]
if mode == "crashes":
    sys.exit("DATABASE is not set")
if mode == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)
with Path("pids").open("a") as pids:
    print(os.getpid(), child.pid, file=pids)
print("Server started, says a line that is no JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if mode != "mute" and "id" in request and (reply := answer(request["method"], request.get("params") or {})):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
if mode == "stubborn":
    time.sleep(600)
