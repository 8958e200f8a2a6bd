"""A scorer: the answer must name the expected team, and loses half for being long."""

answer = inputs["output"]
if inputs["expected"] not in answer.lower():
    return {"score": 0, "reason": "wrong team"}
return 1 if len(answer.split()) <= 5 else {"score": 0.5, "reason": "more than five words"}
