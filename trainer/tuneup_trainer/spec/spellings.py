"""One rule for each type of value, from text as people type it to its clean spelling.

A rule gives back unchanged whatever it cannot read in exactly one way, and validation then refuses
that. Run ids hash the clean spelling, so a rule must never change a value that is valid as it is.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME_UNIT = "w|wks?|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?"
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"
_IN_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}([,\s'\u2019_])[0-9]{3}(\1[0-9]{3})*(\.[0-9]+)?"


@dataclass(frozen=True)
class Spelled:
    """In an annotation, the rule for a type whose values have more spellings than plain text."""

    clean: Callable[[Any], Any]
    takes: tuple[type, ...] = (str,)


def digits(text: str, *, whole: bool) -> str | None:
    """A number without its thousands separators. Unless it is `whole`, `1,500` may mean 1.5."""
    text = text.strip().replace("\u2212", "-")
    grouped = re.fullmatch(_IN_THOUSANDS, text)
    if grouped and (whole or grouped[1] != "," or grouped[2] or grouped[3]):
        text = text.replace(grouped[1], "")
    return re.sub(r"^\.", "0.", text) if re.fullmatch(_NUMBER, text) else None


def amount_and_unit(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"(.*?)([A-Za-z%]*)", text.strip(), re.DOTALL)
    assert found is not None
    return found[1], found[2]


def whole_number(text: str) -> int | str:
    found = digits(text, whole=True)
    return int(Decimal(found)) if found and Decimal(found) == int(Decimal(found)) else text


def number(text: str) -> float | str:
    return float(found) if (found := digits(text, whole=False)) else text


def squashed(text: str) -> str:
    return re.sub(r"[-_\s]", "", text.lower())


def choice(text: str, choices: Iterable[str]) -> str:
    """The choice that `text` spells, ignoring case, spaces, dashes and underscores."""
    return next((each for each in choices if squashed(each) == squashed(text)), text)


def boolean(text: str, *, may_be_text: bool) -> bool | str:
    """Read true or false. Where any text is allowed too, `no` may name a folder, so it stays."""
    words = {"true": True, "false": False}
    if not may_be_text:
        words |= {"yes": True, "no": False, "on": True, "off": False}
    return words.get(text.lower(), text)


def unset_if_off(value: str | bool) -> str | bool | None:
    return None if str(value).lower() in ("false", "no", "off", "none") else value


def precision(text: str) -> str:
    """Our name for one of PyTorch's, such as `bf16` for `torch.bfloat16`."""
    found = re.fullmatch(r"(?:torch\.)?(b?)float(16|32)", squashed(text))
    return f"{'bf' if found[1] else 'fp'}{found[2]}" if found else text


def share(text: str) -> float | str:
    amount, unit = amount_and_unit(text)
    found = digits(amount, whole=False)
    return float(Decimal(found) / 100) if found and unit == "%" else text


def cores(text: str) -> float | str:
    """A number of cores. Kubernetes writes thousandths of a core as `m`."""
    amount, unit = amount_and_unit(text)
    if not (found := digits(amount, whole=unit == "m")):
        return text
    if unit == "m":
        return float(Decimal(found) / 1000)
    return float(found) if re.fullmatch("(core|v?cpu)s?", unit.lower()) else text


def dollars(text: str, *, whole: bool = True) -> float | str:
    """A sum of money. It never has three decimals, so `1,500` cannot mean 1.5."""
    amount, signs = re.subn(r"^(us ?\$|\$|usd)|(\$|usd|dollars?)$", "", text.strip().lower())
    found = digits(amount, whole=whole or signs > 0)
    return float(found) if found else text


def dollars_an_hour(text: str) -> float | str:
    price = dollars(re.sub(r"(?i)(/|\bper |\ban ) *(h|hr|hour)$", "", text.strip()), whole=False)
    return text if isinstance(price, str) else price


def size(text: str) -> str:
    """A size such as `8Gi`. Not from `GB` or `g`: people mean 1,000 by them as often as 1,024."""
    amount, unit = amount_and_unit(text)
    found = digits(amount, whole=unit.lower().startswith("m"))
    if found and re.fullmatch("[mgt]ib?", unit.lower()):
        return f"{found}{unit[0].upper()}i"
    return found + unit if found and unit in ("M", "G", "T") else text


def duration(text: str) -> str:
    """A time such as `1d6h`, from `1 day, 6 hours`, ISO 8601's `PT6H` or `06:00:00`."""
    rest = text.strip().lower().removeprefix("pt")
    if clock := re.fullmatch(r"([0-9]+):([0-5][0-9]):([0-5][0-9])", rest):
        parts = zip(map(int, clock.groups()), "hms", strict=True)
        return "".join(f"{count}{unit}" for count, unit in parts if count) or text
    clean = ""
    while rest:
        part = re.match(rf"([0-9.][0-9.,]*)\s*({_TIME_UNIT})(?![a-z])[\s,]*(and\s+)?", rest)
        unit = part[2][0] if part else ""
        if not (part and (count := digits(part[1], whole=unit in "ms"))):
            return text
        clean += f"{Decimal(count) * 7}d" if unit == "w" else count + unit
        rest = rest[part.end() :]
    return clean


def seconds(text: str) -> float | str:
    """A number of seconds, or any length of time."""
    amount, unit = amount_and_unit(text)
    if unit in ("", "ms") and (count := digits(amount, whole=True)):
        return float(Decimal(count) / (1000 if unit else 1))
    clean = duration(text)
    if not re.fullmatch(r"([0-9]+(\.[0-9]+)?[dhms])+", clean):
        return text
    return float(sum(Decimal(n) * SECONDS[u] for n, u in re.findall(r"([0-9.]+)(\w)", clean)))


Share = Annotated[float, Spelled(share)]
Seconds = Annotated[float, Spelled(seconds)]
