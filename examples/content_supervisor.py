"""A writer, and then a supervisor that has the article translated or reviewed, as the goal asks.

metaflow exec content_supervisor.py --goal "Write a short piece on spring, and translate it into French"
"""

writer = Agent(
    "writer",
    system="Write the article that the user asks for. Leave translating and reviewing to others.",
    output_key="article_content",
)
translator = Agent(
    "translator",
    description="Translates the article into another language.",
    system="Translate this article as you are told.\n\n{article_content}",
    output_key="translation",
)
reviewer = Agent(
    "reviewer",
    description="Reviews the article and corrects its mistakes.",
    system="Review this article, and give it back corrected.\n\n{article_content}",
    output_key="review",
)
editor = Agent(
    "editor",
    system="This article has been written. See to whatever else the user asked for.\n\n{article_content}",
    agents=[translator, reviewer],
    output_key="final",
)

return await sequence([writer, editor], goal)
