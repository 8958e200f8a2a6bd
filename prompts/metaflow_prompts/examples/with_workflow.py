# Goal: Which statements in our press release does the audit not back up?
# Inputs: release (text), audit (text). `verify` is among the listed workflows.
task = "List each statement of fact in this press release, so that it makes sense by itself."
claims = await agent(task, context={"release": inputs["release"]}, schema=list[str], name="claims")
checks = await workflow("verify", {"claims": claims, "context": inputs["audit"]})
doubtful = [f"- {check['claim']} ({check['verdict']})" for check in checks if check["verdict"] != "supported"]
return "\n".join(doubtful) or "The audit backs up every statement."
