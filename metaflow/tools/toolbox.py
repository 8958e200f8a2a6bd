"""The one door to every tool. A call is checked against the grants here, whoever asks for it."""

import difflib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio

from metaflow.errors import UsageError
from metaflow.settings import Settings
from metaflow.tools.commands import command_tools
from metaflow.tools.environment import Keys
from metaflow.tools.functions import tool_from_function
from metaflow.tools.results import clipped, finished
from metaflow.tools.tool import Json, OutcomeUnknown, Tool, ToolFailure, compiled

_MESSAGE_CHARACTERS = 8000
_GRANTED_BY = {
    "read_file": "--allow-read DIR",
    "list_files": "--allow-read DIR",
    "search_files": "--allow-read DIR",
    "write_file": "--allow-write DIR",
    "edit_file": "--allow-write DIR",
    "fetch_url": "--allow-host HOST",
}


class Toolbox:
    """Made by `open_toolbox`. It asks nobody: approvals are the engine's."""

    def __init__(self, tools: Iterable[Tool], settings: Settings) -> None:
        self._timeout = settings.call_timeout
        self._keys = Keys(settings)
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            if (first := self.tools.setdefault(tool.name, tool)) is not tool:
                raise UsageError(f"{first.origin} and {tool.origin} both give a tool called {tool.name}. Rename one.")
        for name in settings.approve_tool:
            if name not in self.tools:
                raise UsageError(f"--approve-tool: {self._ungranted(name)}")

    def check(self, name: str, arguments: Json) -> None:
        """Raises ToolFailure unless this call may be made. It does nothing else."""
        if (tool := self.tools.get(name)) is None:
            raise ToolFailure(self._ungranted(name))
        if complaint := compiled(tool.parameters).complaint(arguments):
            takes = ", ".join(tool.parameters.get("properties", ())) or "none"
            raise ToolFailure(f"bad arguments for {name}: {complaint}. Its parameters: {takes}")
        if tool.guard is not None:
            try:
                tool.guard(arguments)
            except Exception as error:
                raise self._failure(error) from error

    def preview(self, name: str, arguments: Json) -> str | None:
        """What a person should see beside the arguments. The text is not escaped for a terminal."""
        self.check(name, arguments)
        if (preview := self.tools[name].preview) is None:
            return None
        try:
            return self._keys.hide(preview(arguments))
        except (ToolFailure, OSError) as error:
            return f"As things stand, this call fails: {self._failure(error)}"

    async def call(self, name: str, arguments: Json, request_context: Mapping[str, Any] | None = None) -> Any:
        """The result, as JSON data. Raises ToolFailure, or OutcomeUnknown if the tool may have acted."""
        self.check(name, arguments)
        tool = self.tools[name]
        try:
            with anyio.move_on_after(None if tool.keeps_deadline else self._timeout) as deadline:
                result = await tool.run(arguments, request_context or {})
            if deadline.cancelled_caught:
                raise OutcomeUnknown(f"{name} gave no result within {self._timeout:g} s (--call-timeout)")
            return await anyio.to_thread.run_sync(finished, tool, result, self._keys.hide)
        except Exception as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> ToolFailure:
        message = str(error) if isinstance(error, ToolFailure) else f"{type(error).__name__}: {error}"
        kind = OutcomeUnknown if isinstance(error, OutcomeUnknown) else ToolFailure
        return kind(clipped(self._keys.hide(message.encode(errors="replace").decode()), _MESSAGE_CHARACTERS))

    def _ungranted(self, name: str) -> str:
        message = f"no tool called {name[:100]!r} was granted."
        if name in _GRANTED_BY:
            message += f" It comes with {_GRANTED_BY[name]}."
        elif near := [each for each in self.tools if each.endswith(f".{name}")] or difflib.get_close_matches(
            name[:100], self.tools, 1
        ):
            message += f" Did you mean {near[0]}?"
        return f"{message} The granted tools: {', '.join(self.tools) or 'none'}"


@asynccontextmanager
async def open_toolbox(settings: Settings) -> AsyncIterator[Toolbox]:
    """Check the grants and start the MCP servers. Raises UsageError, naming the flag."""
    tools: list[Tool] = []
    if settings.allow_read or settings.allow_write:
        from metaflow.tools.files import file_tools

        tools += file_tools(settings)
    if settings.allow_host:
        from metaflow.tools.web import fetch_tool

        tools.append(fetch_tool(settings))
    tools += command_tools(settings)
    tools += map(tool_from_function, settings.tools)
    async with AsyncExitStack() as stack:
        if settings.mcp:
            from metaflow.tools.mcp_config import read_servers

            servers = read_servers(settings)  # before the SDK loads, so that a slip in the file is reported at once
            from metaflow.tools.mcp_tools import mcp_tools

            tools += await stack.enter_async_context(mcp_tools(servers, settings))
        yield Toolbox(tools, settings)
