"""A model stores its ignore reasons and its grouping as English phrases, which are also JSON values."""

from pusu.messages import Message, restore_message

_TEMPLATES = (
    t"row number",
    t"ID",
    t"all blank",
    t"as asked",
    t"group",
    t"filled only for {...}",
    t"rows with the same {...}",
    t"rows of the same group",
    t"near-duplicates, which about {...} of the rows have",
)


def describe_stored_phrase(text: str) -> str:
    """`text` as a translatable Message, if it is one of those phrases."""
    return text if isinstance(text, Message) else restore_message(text, *_TEMPLATES)
