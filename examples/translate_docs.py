"""Translates Markdown files to Chinese. Fenced code is never sent, so it cannot change.

metaflow exec translate_docs.py -i docs=@docs --out-dir docs-zh
"""

import re

TASK = "Translate this Markdown to Chinese. Leave inline code and links as they are. Reply with the translation only."


async def translate(file):
    async def prose(piece):
        if not (text := piece.strip()):
            return piece
        return piece.replace(text, (await agent(TASK, context={"text": text}, name=file["path"])).strip())

    parts = re.split(r"(?ms)(^```.*?^```$)", file["text"])
    translated = await pipeline(parts[::2], lambda part: pipeline(chunks(part, 1500), prose))
    parts[::2] = map("".join, translated)
    return "".join(parts)


texts = await parallel({file["path"]: translate(file) for file in inputs["docs"]}, return_exceptions=True)
return {path: text for path, text in texts.items() if not isinstance(text, StepError)}
