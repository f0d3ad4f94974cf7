"""Upgrades of a saved model's state from each released format to the next."""

from collections.abc import Callable

from pusu.features.base import State


def _migrate_format_1(state: State) -> State:
    settings = dict(state.settings)
    if settings["estimate"] is not None:
        accuracy, log_loss, rows = settings["estimate"]
        settings["estimate"] = {
            "accuracy": accuracy,
            "log_loss": log_loss,
            "rows": rows,
            "effective_rows": rows,
            "forward_accuracy": None,
        }
    if settings["blend"] is not None:
        settings["blend"] = settings["blend"] | {"decay": 2.0}
    settings["options"] = settings["options"] | {"class_weight": None, "encoder": None, "max_terms": None}
    settings["options"] |= {"stop_words": None, "dictionary": None}
    settings["grouping"] = settings["fingerprints"] = settings["sketch"] = None
    for type_name, feature_settings in settings["columns"]:
        if type_name in ("text", "auto text"):
            feature_settings |= {"keeps_dot_above": True, "unicode": None, "dropped_joins": False}
            feature_settings |= {"splits_emoji": True, "stop_words": [], "dictionary": []}
        if type_name == "auto text":
            feature_settings["subwords"] = False
    settings["records"] = None
    text_columns = [name for name, kind in settings["schema"]["kinds"] if kind == "text"]
    settings["schema"] = settings["schema"] | {"plain": text_columns, "files": []}
    return State(settings, state.arrays)


MIGRATIONS: dict[int, Callable[[State], State]] = {1: _migrate_format_1}
"""MIGRATIONS[n] converts the header and arrays of format n to those of format n + 1."""

FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate_state(state: State, version: int) -> State:
    for source_version in range(version, FORMAT_VERSION):
        state = MIGRATIONS[source_version](state)
    return state
