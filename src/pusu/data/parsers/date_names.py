"""Dates with the month and weekday names of other languages, which Babel takes from the Unicode CLDR."""

import re
import unicodedata
from functools import cache

lazy from babel import Locale

# Croatian is absent because its "listopad" is October, and November in Polish and Czech.
LANGUAGES = (
    *("bg", "ca", "cs", "da", "de", "de_AT", "el", "en", "es", "et", "fi", "fr", "hu", "id", "it", "lt", "lv"),
    *("nb", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sr", "sr_Latn", "sv", "tr", "uk"),
)
_WORD = r"[^\W\d_]{2,}"
_DAY_FIRST = (
    rf"(?P<day>\d\d?)(?:er|o|\.)?[-/ .] ?(?:de |d['’])?(?P<month>{_WORD})\.?,?[-/ .](?:del? )?"
    r"(?P<year>\d{4}|\d\d(?![\d:]))(?: ?[гр]\b| ?r\b| года| року)?\.?"
)
_YEAR_FIRST = rf"(?P<year>\d{{4}})\.? (?:m\. )?(?P<month>{_WORD})\.? (?P<day>\d\d?)(?: d)?\.?"
_LATVIAN = rf"(?P<year>\d{{4}})\. gada (?P<day>\d\d?)\. (?P<month>{_WORD})\.?"
_TIME = (
    r"(?:,? (?:(?:um|à|a las?|às|alle(?: ore)?|ore|om|o|v|la|kl\.?|klo|в|о|-) )?"
    r"(?P<hour>\d\d?)[:.h](?P<minute>\d\d)(?:[:.]\d\d)?(?: ?(?:uhr|uur|hs?|ч)\.?|(?P<suffix> .+))?)?"
)
# Compiled on first use.
_PATTERNS = [
    rf"(?:(?P<weekday>{_WORD}(?:-feira)?)\.?,? (?:den |le )?)?{day}(?:,? (?P<late_weekday>{_WORD}))??{_TIME}"
    for day in (_DAY_FIRST, _LATVIAN, _YEAR_FIRST)
]
_PERIODS = {" π.μ.": " am", " μ.μ.": " pm", " a. m.": " am", " p. m.": " pm"}


def translate_date(text: str) -> str | None:
    """'2024-3-25 14:05' for 'lunes, 25 de marzo de 2024, 14:05'. `text` is lower case and in NFKC."""
    match = next(filter(None, (re.fullmatch(pattern, text) for pattern in _PATTERNS)), None)
    if not match:
        return None
    months, weekdays = _load_names()
    month = months.get(_normalize_name(match["month"]))
    if not month or any(
        name and _normalize_name(name) not in weekdays for name in match.group("weekday", "late_weekday")
    ):
        return None
    year = match["year"]
    century = "" if len(year) == 4 else "19" if year >= "69" else "20"
    suffix = match["suffix"] or ""
    time = f" {match['hour']}:{match['minute']}{_PERIODS.get(suffix, suffix)}" if match["hour"] else ""
    return f"{century}{year}-{month}-{match['day']}{time}"


def _normalize_name(name: str) -> str:
    """Without accents, which are often omitted, and without case, in which the Turkish ı is also i."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", name.upper().casefold())))


@cache
def _load_names() -> tuple[dict[str, int], set[str]]:
    """The number of each month name that has only one meaning in LANGUAGES, and the weekday names."""
    numbers: dict[str, set[int]] = {"mrz": {3}, "maerz": {3}, "setiembre": {9}}
    weekdays: set[str] = set()
    for locale in map(Locale.parse, LANGUAGES):
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                weekdays.update(map(_normalize_name, locale.days[context][width].values()))
                for number, name in locale.months[context][width].items():
                    numbers.setdefault(_normalize_name(re.sub("^(de |d’)", "", name)), set()).add(number)
    return {name: min(values) for name, values in numbers.items() if len(values) == 1}, weekdays
