# Goal: A manager gets this customer's problem solved by billing or by engineering, whichever it takes.
# Inputs: message (text).
billing = Agent("billing", role="settle questions of payments", description="Knows invoices, refunds and plans.")
engineering = Agent("engineering", role="diagnose faults", description="Knows errors, outages and workarounds.")
manager = Agent("manager", agents=[billing, engineering], model="big")
return await manager("Solve this problem, and write the reply to the customer.", context={"message": inputs["message"]})
