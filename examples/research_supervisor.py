"""A supervisor over a researcher and a writer, steered by all five hooks.

metaflow exec research_supervisor.py --goal "Explain how heat pumps work in cold climates"
"""

MOST_RESEARCH_ROUNDS = 3

researcher = Agent(
    "researcher",
    description="Gathers facts, and gives them as a list.",
    system="List the key facts, briefly. Say so where you are unsure.",
    output_key="facts",
)
writer = Agent(
    "writer",
    description="Turns the facts into a report.",
    system="Write a short report in full paragraphs.",
    output_key="report",
)


def before_delegation(event):
    if event.delegate != "researcher":
        return None
    if event.iteration > MOST_RESEARCH_ROUNDS:
        return {"reject": "There has been enough research. Use the facts that you have."}
    return {"prompt": f"{event.prompt}\nGive at most five facts.", "max_steps": 3}


def after_delegation(event):
    if event.error:
        return {"bail": True}
    if event.delegate == "researcher":
        return {"feedback": "The facts are in, so the writer can start."}
    return None


def only_the_request(event):
    return event.messages[:1]


def after_iteration(event):
    print(f"Iteration {event.iteration} of {event.max_steps}: {len(event.steps)} delegations so far")
    if not event.finished and event.iteration == event.max_steps - 1:
        return {"feedback": "One step is left. Finish now."}
    return None


def long_enough(event):
    return len(event.text.split()) >= 5, "The answer is too short to be a report."


supervisor = Agent(
    "supervisor",
    system="Have the subject researched first, and then written up.",
    agents=[researcher, writer],
    on_delegation_start=before_delegation,
    on_delegation_complete=after_delegation,
    message_filter=only_the_request,
    on_iteration_complete=after_iteration,
    is_task_complete={
        "scorers": [long_enough],
        "strategy": "all",
        "on_complete": lambda scoring: print("Accepted" if scoring.complete else f"Sent back: {scoring.reason}"),
    },
)

run = await supervisor.generate(goal)
return {"answer": run.text, "complete": run.complete, "delegations": [step.delegate for step in run.steps]}
