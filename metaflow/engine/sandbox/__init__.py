"""The host's side of the sandbox: one jailed child process, and the frames to and from it."""

from metaflow.engine.sandbox.box import Isolation, Sandbox

__all__ = ["Isolation", "Sandbox"]
