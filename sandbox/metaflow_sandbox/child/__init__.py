"""The jailed process: its pipes, event loop, limits and OS jail."""
