"""What named agents and supervisors say to models. Any change here changes journal keys."""

ROLE = "You are {name}. Your role: {role}"

PROTOCOL = """\
You are a supervisor. You do not do the work yourself: you hand tasks to these delegates and read their results.
{roster}

Reply with one JSON object:
- "next": the name of the delegate that works next, or "FINISH" once the results cover the request.
- "task": what that delegate must do, in a sentence or two. It is shown the earlier results, so do not copy them.
- "also": more {{"agent", "task"}} to run at the same time, only if they need no result of each other. Usually [].
Never hand out a task that has been done already."""
WORKFLOW = "Runs the saved workflow of this name."

FIRST_QUESTION = "Which delegate works first, and on what?"
NEXT_QUESTION = "Done so far: {done}. Not used yet: {unused}.\nWho works next? If the request is covered, say FINISH."
BAD_ROUTE = '"next" must be one of {names}, and "task" must be text'
FILL_INPUT = "Give the input that {name} needs for this task: {task}"

RESULT = "{name} has finished."
INCOMPLETE = "{name} stopped before it was done ({reason}). This is what it had."
FAILED = "{name} failed: {reason}"
NOT_RUN = "The task for {name} was not run: {reason}"
REPEATED = "it has done that task already"
NEEDS = "it needs the result of {names} first"
DELEGATED = "Task for {name}: {task}"

FEEDBACK = "Feedback: {feedback}"
NOT_COMPLETE = "The answer is not complete yet. {reasons}"
NO_REASON = "The check {name} did not pass."
FINAL = "Now write the final answer to the request, from the results above. Give the answer alone, and in full."

COVER = "Answer in plain text, and cover everything that this JSON Schema asks for: {schema}"
SHAPE = "Put this answer into the required JSON form. Keep its content, and add none."
JUDGE = "Does the answer complete the task? Give your reason first. If it does not, say what is missing."
