"""Replaces the fixed wording of plans (architect/plan.toml) with that of embedded.toml.

Only those exact texts are replaced, and only the steps of a plan are added to. Our own instructions also
lose the word "below", because they may be moved.
"""

import re

from metaflow import prompt_files
from metaflow.models.embedded.language import language_of
from metaflow_sandbox.language import wording
from metaflow_sandbox.types import Json

SUMMARY_INSTRUCTIONS = (wording.SUMMARIZE, wording.ANSWER_FROM_NOTES, wording.TAKE_NOTES, wording.MERGE_NOTES)
_CHOICE = re.compile(r"\b(?:verdict|winner|choose|decide|pick|select|which (?:one |side )?is)\b", re.IGNORECASE)
"""A task that asks for a choice. Plans are written in English. Told to choose only "if asked", the model sums up."""


class Rewording:
    """For the messages of one request. Its system message tells whether it asks for a plan, or is a step of one."""

    def __init__(self, system: str, schema: Json | None) -> None:
        self._old, self._new = prompt_files.table("architect/plan.toml"), prompt_files.table("embedded.toml")
        self._system, self._fields = system, (schema or {}).get("properties", {})
        self.asks_for_steps = system.startswith(self._old["steps"]["system"])
        self.goal = system.removeprefix(self._old["worker"]) if system.startswith(self._old["worker"]) else None
        """Of the plan that the request is a step of."""

    def system(self) -> str:
        if self.goal is not None:
            return str(self._new["worker"].format(goal=self.goal))
        return self._system.replace(self._old["steps"]["system"], self._new["steps"]["system"])

    def instruction(self, text: str, blocks: int) -> str:
        """`blocks` is how many values of context come with it."""
        old, new = self._old, self._new
        if self.asks_for_steps:
            return self._with_examples(text, old["steps"]["examples"], new["steps"]["examples"])
        if self._system.startswith(old["items"]["system"]) and "columns" in self._fields:
            usual = old["items"]["examples"]
            return self._with_examples(text, usual, usual + new["items"]["more_examples"])
        for sentence in (*SUMMARY_INSTRUCTIONS, old["each"], old["notes"]):
            text = text.replace(sentence, sentence.replace(" below", ""))
        if self.goal is not None:
            text += f" {new['choice']}" if blocks > 1 and _CHOICE.search(text) else ""
            text += self._language_rule(self.goal)
        elif old["language"] in text:  # an operator's instruction, whose first line is the goal
            goal = text.partition("\n")[0].replace(old["briefly"], "")
            text = text.replace(f" {old['language']}", self._language_rule(goal))
        return text.replace(old["briefly"], new["briefly"])

    def _with_examples(self, text: str, old: list[Json], new: list[Json]) -> str:
        before, after = (prompt_files.plan_examples(each, self._fields) for each in (old, new))
        return text.replace(before, after)

    def _language_rule(self, goal: str) -> str:
        language = language_of(goal)
        if language == "English":  # as is everything else that the model is told
            return ""
        return f" {self._new['language'].format(language=language) if language else self._new['unknown_language']}"
