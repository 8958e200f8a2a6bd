"""Prompt texts, the fallback and the built-in workflows, as files."""
