# Goal: Quelle est la différence entre un bail et une sous-location ?
return await agent(
    "Explique brièvement, en français, la différence entre un bail et une sous-location.", name="juriste"
)
