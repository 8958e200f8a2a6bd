"""The child's life: warm up, lock the jail, say hello, and then serve the host until its pipe closes."""

import gc
import os
import sys
import warnings

from metaflow_sandbox.child import jail
from metaflow_sandbox.child.channel import Channel
from metaflow_sandbox.child.limits import Limits, die_with_host
from metaflow_sandbox.child.run import Run
from metaflow_sandbox.child.warmup import warm_up
from metaflow_sandbox.python import annotations, clock
from metaflow_sandbox.python.compiler import compile_script
from metaflow_sandbox.wire import EXIT_MEMORY

_OWN_FRAMES = 20
"""Below the script's top level, so that a script can recurse as deep as it could in CPython."""


def main(cpu_limit: float, memory_limit: int, lifeline: int) -> None:
    die_with_host(lifeline)
    channel, limits = Channel(), Limits(cpu_limit, memory_limit)
    warm_up()
    annotations.guard()
    clock.install()
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr  # nothing may break a frame; each run puts its own printer here
    sys.unraisablehook = lambda _: None
    sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
    gc.freeze()
    gc.enable()  # the host starts Python with it off
    limits.impose()
    channel.send({"type": "hello", "isolation": jail.lock()})
    try:
        while True:
            _serve(channel, limits)
    except MemoryError:
        os._exit(EXIT_MEMORY)


def _serve(channel: Channel, limits: Limits) -> None:
    limits.pause()
    frame = channel.take()
    if frame["type"] == "check":
        channel.send({"type": "findings", "findings": compile_script(frame["source"]).refusals})
    elif frame["type"] == "run":
        limits.begin_run()
        limits.renew()
        channel.flush()
        Run(frame, channel, limits).execute()
        del frame
        sys.modules.pop("__main__", None)
        gc.collect()
