"""metaflow as an MCP server: the saved workflows, `plan` and `check`, for any MCP client."""

from metaflow.mcp_server.server import make_server, serve

__all__ = ["make_server", "serve"]
