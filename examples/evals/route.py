"""Say which team a support ticket is for."""

return await agent("Which team should handle this ticket?", context={"ticket": inputs["ticket"]}, max_tokens=200)
