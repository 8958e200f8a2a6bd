"""The architect turns a goal into a script. Nothing here runs a script, and every model call goes through `agent()`.

writing.py           makes the one model call that gives a draft
requirements.py      what the architect is told: the requirements, and the feedback on earlier drafts
script_prompt.py     the prompt for a model that writes the script itself
extraction.py        finds the script in that model's reply
declarations.py      reads what a script states about its job
plan_prompt.py       the prompt and schema for a small model, which fills in a JSON plan instead
compiler.py          turns a plan into a script, with plan_steps.py and codegen.py
fallback.py          the fixed script that takes over when repairs run out
input_splitting.py   chooses the input that a plan or the fallback spreads its work over
result_list.py       recognises a result schema that is a list
improving.py         rewrites a script from the eval cases that it fails
"""

from metaflow.architect.fallback import fallback_source
from metaflow.architect.requirements import Feedback, Requirements
from metaflow.architect.writing import write_script

__all__ = ["Feedback", "Requirements", "fallback_source", "write_script"]
