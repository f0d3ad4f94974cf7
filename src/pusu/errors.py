"""The errors that a user can cause. Each message gives the cause, the location and the remedy."""

import warnings
from pathlib import Path
from string.templatelib import Template

from pusu.messages import Message


class PusuWarning(UserWarning):
    """The operation succeeds, but its result may not be what the caller intends."""


def emit_warning(message: Template | str) -> None:
    """Issue a PusuWarning, attributed to the first caller outside this package."""
    warnings.warn(PusuWarning(Message(message)), skip_file_prefixes=(str(Path(__file__).parent),))


class PusuError(Exception):
    """Base of every error that a user can cause. `message` is a literal or a t-string, so that it can be translated."""

    def __init__(self, message: Template | str) -> None:
        super().__init__(Message(message))


class DataError(PusuError, ValueError):
    """The rows, or the file that holds them, cannot be used."""


class OptionError(PusuError, ValueError):
    """An option is unknown, out of range, or of no use to the chosen method."""


class ModelError(PusuError, ValueError):
    """A model file is damaged, or a model cannot do what was asked of it."""


class NotFittedError(PusuError, ValueError, AttributeError):
    """A model was used before it had seen any rows."""


class MissingExtraError(PusuError, ImportError):
    """A feature needs libraries that were not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            t'{feature} needs the {extra} extra.\nInstall it from your copy of pusu with: pip install ".[{extra}]"'
        )
