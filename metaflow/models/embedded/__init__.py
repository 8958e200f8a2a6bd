"""A model that runs on this machine, through mistral.rs.

The engine has a process of its own. Inside ours it could not be interrupted while it loads, it would print its
panics over the terminal, and a damaged file or a lack of memory would take the run down with it.

In the host:
model.py       starts the engine, with source.py (what a name stands for) and engine.py (the process)
call.py        makes one call, and asks again if copying.py finds a fault in the reply
framing.py     puts the messages into the model's form, with rewording.py, outline.py and language.py
phases.py      the phases of a start, and when one has stalled

In the engine's process:
server.py      answers requests, and reads the start that prefixes.py finds them to share only once
weights.py     quantises, keeps and loads what download.py fetches
"""
