"""A model that runs on this machine, through mistral.rs.

The engine has a process of its own. Inside ours it could not be interrupted while it loads, it would print its
panics over the terminal, and a damaged file or a lack of memory would take the run down with it.
"""
