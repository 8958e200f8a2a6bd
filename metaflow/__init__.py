"""metaflow: a model writes a workflow script, a person approves it, and a sandbox runs it."""
