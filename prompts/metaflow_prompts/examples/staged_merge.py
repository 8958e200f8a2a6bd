# Goal: Build a timeline of the outage from these logs.
# Inputs: logs (a folder). The result is saved as a document.
pieces = [(log["path"], piece) for log in inputs["logs"] for piece in chunks(log["text"], 6000)]

phase("Read the logs")
task = "List, briefly and with their times, the events in this log that bear on an outage."
found = await parallel(
    [agent(task, context={path: piece}, model="small", name=path) for path, piece in pieces], return_exceptions=True
)
notes = [note for note in found if not isinstance(note, StepError)]
unread = sorted({path for (path, _), note in zip(pieces, found, strict=True) if isinstance(note, StepError)})

phase("Merge")
while len(notes) > 8:
    task = "Merge these lists of events in order of time. Keep every distinct event."
    notes = await parallel([agent(task, context={"lists": group}, name="merge") for group in batched(notes, 8)])
timeline = await agent(
    "Write the outage's timeline in Markdown.", context={"lists": notes}, model="big", name="timeline"
)
return timeline + (f"\n\nNot read in full: {', '.join(unread)}" if unread else "")
