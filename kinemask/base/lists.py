"""Lists of numbers, as people type them."""

import re

from ..errors import KineMaskError

# The comma of Chinese and Japanese keyboards is never a decimal one.
_PLAIN = str.maketrans(
    {"\uff0c": ", ", "\u3001": ", ", "\uff1b": ";", "\uff0e": ".", "\uff05": "%", "\ufeff": ""}
    | dict.fromkeys("\u2212\u2013\uff0d", "-")
)
_NUMBER = r"[-+]?(\d{1,6}(\.\d{0,20})?|\.\d{1,20})"
_WITH_DECIMAL_COMMA = r"[-+]?\d{1,6}(,\d?[1-9]|,0|\.\d{1,20})?"  # 30,60 may well be two numbers


def parse_numbers(text: str, name: str, units: str = "%\u00b0") -> list[float]:
    """Numbers between commas, semicolons, spaces or lines. A comma that could also be a decimal one is refused."""
    plain = re.sub(rf"(?<=\d) ?[{units}]", " ", text.translate(_PLAIN)) if units else text.translate(_PLAIN)
    fields = [field.strip() for field in plain.strip().removesuffix(";").split(";")]
    if len(fields) > 1 and all(re.fullmatch(_WITH_DECIMAL_COMMA, field) for field in fields):
        return [float(field.replace(",", ".")) for field in fields]
    if re.search(r"(^|[,;])\s*[,;]", plain.strip()):
        raise KineMaskError(f"A number is missing between two separators of the {name} {text!r:.60}.")
    words = re.findall(r"[^\s,;]+", plain)
    for word in words:
        if not re.fullmatch(_NUMBER, word):
            raise KineMaskError(f"{word!r:.30} in the {name} is not a plain number.")
    if _may_have_decimal_comma(plain, len(words)):
        raise ambiguous(text, name)
    return [float(word) for word in words]


def parse_masses(text: str) -> list[float]:
    """Masses are factors, so a percent sign is refused: 50% must not be read as 50."""
    return parse_numbers(text, "masses", units="x\u00d7")


def ambiguous(text: str, name: str) -> KineMaskError:
    return KineMaskError(
        f"A comma in the {name} {text!r:.60} could be a decimal one. "
        "Write decimals with a point, and put a comma and a space between numbers: 1.5, 2"
    )


def _may_have_decimal_comma(text: str, count: int) -> bool:
    """A comma between digits is a separator in 1,2,3 and in 1.5,2, but in 1, 2,5 it may not be."""
    between_integers = re.search(r"(?<![.\d])\d+,\d+(?![.\d])", text)
    has_other_separators = len(re.findall(r"\d,(?=[-+.\d])", text)) < count - 1
    return bool((between_integers and has_other_separators) or re.search(r"\d,0\d", text))
