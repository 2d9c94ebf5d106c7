"""IAM conditions on the names of a bucket's objects.

IAM has no patterns. It can compare a name, test how it starts and ends, and `extract` the text
between two marks. So a glob becomes several tests, each true of every name that the glob matches.
"""

import json
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

MOST_OPERATORS = 11
"""How many of `&&`, `||` and `!` one condition may have. IAM allows 12."""
_MOST_SPELLINGS = 10
_ANY_FOLDERS = "**/"
_WILDCARD = re.compile(r"((?<![^/])\*\*/|\*|\?|\[!?+\]?+[^\]/]*\])")


def is_named(name: str) -> str:
    return f"resource.name == {_text(name)}"


def starts_with(start: str) -> str:
    return f"resource.name.startsWith({_text(start)})"


def operators_in(expression: str) -> int:
    return len(re.findall(r"&&|\|\||!(?!=)", re.sub(r'"(\\.|[^"\\])*"', "", expression)))


def in_groups(tests: Iterable[str]) -> Iterator[list[str]]:
    """Split tests into groups that are each small enough for one condition."""
    group: list[str] = []
    for test in sorted(tests):
        if operators_in(" || ".join([*group, test])) > MOST_OPERATORS:
            yield group
            group = []
        group.append(test)
    if group:
        yield group


def for_glob(root: str, glob: str, most_operators: int) -> Iterator[str]:
    """Tests of which one holds for each name under `root` that the glob matches.

    A glob that ends in `/` also takes all that is inside the folders that it matches.
    """
    parts = _WILDCARD.split(re.sub(r"(?<![^/])\*\*/?\Z", "**/*", glob))
    most_spellings = _MOST_SPELLINGS if most_operators == MOST_OPERATORS else 1
    for fixed, *rest in _spelled_out(parts, most_spellings):
        start = root + fixed
        if not rest:
            yield starts_with(start) if start.endswith("/") else is_named(start)
        elif rest == ["*", "/"]:
            yield starts_with(start)
        elif rest[-1].endswith("/"):
            yield _all_of(_terms(start, [*rest[:-1], rest[-1][:-1]]), most_operators)
            yield _all_of(_terms(start, [*rest, _ANY_FOLDERS, "", "*", ""]), most_operators)
        else:
            yield _all_of(_terms(start, rest), most_operators)


def _spelled_out(parts: list[str], most: int) -> list[list[str]]:
    """One glob for each character of a set such as `[0-3]`, while that gives at most `most`.

    A glob's parts are plain text and wildcards in turn, with text at both ends.
    """
    found = [parts[:1]]
    for wildcard, text in zip(parts[1::2], parts[2::2], strict=True):
        members = [] if wildcard.startswith("[!") else _members(wildcard)
        if 0 < len(found) * len(members) <= most:
            found = [[*each[:-1], each[-1] + one + text] for each in found for one in members]
        else:
            found = [[*each, wildcard, text] for each in found]
    return found


def _members(wildcard: str) -> list[str]:
    """The characters that a set takes, or for `[!...]` leaves out. Other wildcards have none."""
    if not wildcard.startswith("["):
        return []
    is_negated, listed = wildcard.startswith("[!"), wildcard[1:-1]
    between = map(chr, range(ord(min(listed)), ord(max(listed)) + 1))
    return [each for each in between if each != "/" and fnmatchcase(each, wildcard) != is_negated]


def _terms(start: str, rest: list[str]) -> Iterator[str]:
    """What is true of every match, the most telling first. `rest` begins with a wildcard."""
    yield starts_with(start)
    if rest[-1]:
        yield f"resource.name.endsWith({_text(rest[-1])})"
    if not re.search("[{}]", start + "".join(rest)):  # `extract` has no way to quote a brace.
        yield from _depth(start, rest)
        yield from _inner_texts(start, rest)
    if rest[0].startswith("[!"):
        yield from (f"!{starts_with(start + each)}" for each in _members(rest[0]))


def _depth(start: str, rest: list[str]) -> Iterator[str]:
    """Tests that keep a wildcard within one folder."""
    folder, texts = start[: start.rindex("/") + 1], rest[1::2]
    # The name of the first folder that has a wildcard ends in this text.
    place = next((place for place, text in enumerate(texts) if "/" in text), None)
    if place is not None and _ANY_FOLDERS not in rest[: 2 * place + 1]:
        after = texts[place][texts[place].index("/") :]
        if after != "/":
            yield f"{_between(folder, '/')} == {_between(folder, after)}"
    if _ANY_FOLDERS in rest[::2] or place == len(texts) - 1:
        return
    if place is None:
        yield f'{_between(folder, "/")} == ""'
        if start == folder:  # `extract` also gives "" for a folder with an empty name.
            yield f"!{starts_with(f'{folder}/')}"
        return
    below = _between(folder, "")
    for _ in range("".join(texts).count("/")):
        below = _between("/", "", below)
    yield f'{below} != "" && {_between("", "/", below)} == ""'


def _inner_texts(start: str, rest: list[str]) -> Iterator[str]:
    """Tests that each text between wildcards, or with a folder in it, is there."""
    for place, (wildcard, text) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        if text and (2 * place < len(rest) or "/" in text or wildcard == _ANY_FOLDERS):
            before = start
            if wildcard == _ANY_FOLDERS:  # It may match nothing, and `start` then has the slash.
                before, text = start.removesuffix("/"), f"/{text}"
            yield f'({_between(before, text)} != "" || {starts_with(before + text)})'


def _all_of(terms: Iterable[str], most_operators: int) -> str:
    kept: list[str] = []
    for term in terms:
        if operators_in(" && ".join([*kept, term])) <= most_operators:
            kept.append(term)
    return kept[0] if len(kept) == 1 else f"({' && '.join(kept)})"


def _between(before: str, after: str, value: str = "resource.name") -> str:
    """The text from the first `before` to the next `after`. It is empty if either is missing."""
    return f"{value}.extract({_text(f'{before}{{x}}{after}')})"


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
