"""Pull a person's name and city out of a message."""


class Contact(BaseModel):
    name: str
    city: str


return await agent("Who wrote this, and where do they live?", context={"message": inputs["message"]}, schema=Contact)
