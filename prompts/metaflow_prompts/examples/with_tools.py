# Goal: Which settings does config/app.toml set that the code never reads?
# Tools granted: read_file, search_files.
class Use(BaseModel):
    is_read: bool
    evidence: str


config = await tool("read_file", {"path": "config/app.toml"})
names = await agent("List every setting in this file.", context={"file": config}, schema=list[str], name="settings")
task = "Search the code for this setting. Is it ever read? Go only by what the tools show."
tools = ["search_files", "read_file"]
uses = await parallel(
    {name: agent(task, context={"setting": name}, tools=tools, schema=Use, name=name) for name in names}
)
unread = [f"- {name}: {use.evidence}" for name, use in uses.items() if not use.is_read]
return "\n".join(unread) or "Every setting is read."
