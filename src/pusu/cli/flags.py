"""Renders the Python parameters in library messages as command-line flags."""

import re
import shlex
from collections.abc import Mapping
from string.templatelib import Template

from pusu.messages import Parameter
from pusu.translation import translate_message

_IRREGULAR_FLAGS = {"n_jobs": "--jobs", "kinds": "--kind", "like": "--like MODEL"}


def render_flags(message: Template | str | BaseException) -> str:
    """`message` in the current language."""
    return translate_message(message, format_flag)


def format_flag(parameter: Parameter) -> str:
    """`ngrams=1` is `--ngrams 1`, `header=False` is `--no-header`, and `kinds={"a": "text"}` is `--kind a=text`."""
    name, value = parameter
    flag = _IRREGULAR_FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is ... or value is True or " " in flag:
        return flag
    if value is False:
        return flag.replace("--", "--no-", 1)
    if isinstance(value, Mapping):
        return " ".join(
            f"--ignore {_quote_argument(key)}" if item == "ignore" else f"{flag} {_quote_argument(f'{key}={item}')}"
            for key, item in value.items()
        )
    return f"{flag} {_quote_argument(value)}"


def _quote_argument(value: object) -> str:
    """Quote `value` if a shell would split or expand it, or if it would read as the sentence's punctuation."""
    text = str(value)
    if re.fullmatch(r"\w[\w.,:=/+-]*", text):
        return text
    return shlex.quote(text) if re.search(r'["$`\\!]', text) else f'"{text}"'
