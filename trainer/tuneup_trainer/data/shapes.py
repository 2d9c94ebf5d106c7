"""Recognise a row's shape from its column names, and take out what is trained on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuneup_trainer.data.messages import Conversation, Message, messages_of, system_text, tools_of
from tuneup_trainer.data.rows import BadRow, Notes, plain_name
from tuneup_trainer.data.values import class_name, from_json, optional_text, required_text
from tuneup_trainer.spec import Recipe
from tuneup_trainer.spec.faults import quoted


@dataclass(frozen=True)
class Document:
    text: str


@dataclass(frozen=True)
class Pair:
    prompt: str
    completion: str


@dataclass(frozen=True)
class Labelled:
    text: str
    label: str


Item = Document | Pair | Conversation | Labelled
Shape = dict[str, tuple[str, ...]]
"""Each field, with the column names that it goes by, best first."""

_ANSWER = ("completion", "response", "output", "answer")
_SFT_SHAPES: tuple[Shape, ...] = (
    {"messages": ("messages", "conversations", "conversation", "contents")},
    {"instruction": ("instruction",), "completion": _ANSWER},
    {"prompt": ("prompt", "question"), "completion": _ANSWER},
    {"prompt": ("input", "inputtext"), "completion": (*_ANSWER, "outputtext")},
    {"text": ("text",)},
)
_CLASSIFICATION: Shape = {
    "text": ("text", "sentence", "content", "review"),
    "label": ("label", "category", "class", "intent", "sentiment", "target", "labels"),
}
_CHAT_EXTRAS: Shape = {
    "system": ("system", "systemprompt", "systeminstruction"),
    "tools": ("tools", "functions"),
}
_PAIR_EXTRAS: Shape = {"input": ("input", "context"), "history": ("history",)}
_HALF_A_PAIR = {"instruction", "prompt", *_ANSWER}


class Shapes:
    def __init__(self, recipe: Recipe) -> None:
        self._named = recipe.data.columns.model_dump(exclude_none=True)
        self._classifies = recipe.task == "classification"
        self._detect = functools.lru_cache(maxsize=64)(self._detect_uncached)

    def columns(self, names: Sequence[str]) -> dict[str, str]:
        """The column that holds each field. Raises BadRow if the names fit no shape."""
        return self._detect(tuple(names))

    def item(self, row: dict[str, Any], notes: Notes) -> Item:
        columns = self.columns(list(row))
        for name, value in row.items():
            if value not in (None, "") and name not in columns.values():
                notes.add(f"had the unused column {quoted(name.strip())}")
        fields = {field: row[name] for field, name in columns.items()}

        def text(field: str) -> str:
            return required_text(fields[field], quoted(columns[field].strip()))

        if "label" in fields:
            return Labelled(text("text"), class_name(text("label")))
        if "text" in fields:
            return Document(text("text"))
        if "messages" in fields:
            return _conversation(messages_of(fields["messages"], columns["messages"]), fields)
        if isinstance(fields.get("prompt"), list):
            context = [m | {"weight": 0} for m in messages_of(fields["prompt"], "the prompt")]
            answer = fields["completion"]
            answer = answer if isinstance(answer, list) else [_turn("assistant", answer)]
            return _conversation(context + messages_of(answer, "the completion"), fields)

        prompt = text("instruction" if "instruction" in fields else "prompt")
        if (extra := optional_text(fields.get("input"), "the input")).strip():
            prompt += f"\n\n{extra}"
        if "prompt" in fields and not any(map(fields.get, ("system", "tools", "history"))):
            return Pair(prompt, text("completion"))
        turns = [_turn("user", prompt), _turn("assistant", text("completion"))]
        return _conversation(_history(fields.get("history")) + turns, fields)

    def _candidates(self) -> list[Shape]:
        named = {field: (plain_name(name),) for field, name in self._named.items()}
        shapes = (_CLASSIFICATION,) if self._classifies else _SFT_SHAPES
        return [shape | named for shape in shapes if named.keys() <= shape.keys()]

    def _detect_uncached(self, names: tuple[str, ...]) -> dict[str, str]:
        for shape in self._candidates():
            found = self._match(shape, names)
            if len(found) < len(shape):
                continue
            if list(shape) == ["text"] and not self._named:
                _refuse_half_a_pair(names)
            if "text" not in shape:
                pairs = "completion" in shape and not self._named
                rest = [name for name in names if name not in found.values()]
                found |= self._match(_CHAT_EXTRAS | (_PAIR_EXTRAS if pairs else {}), rest)
            return found
        raise self._no_shape(names)

    def _match(self, shape: Shape, names: Sequence[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for field, spellings in shape.items():
            if self._named.get(field) in names:
                found[field] = self._named[field]
                continue
            free = [name for name in dict.fromkeys(names) if name not in found.values()]
            fitting = [name for name in free if plain_name(name) in spellings]
            # A field's own name settles it; between two other names there is no telling.
            fitting = [name for name in fitting if plain_name(name) == spellings[0]] or fitting
            if len(fitting) > 1:
                problem = f"the {field} could be any of {quoted(fitting)}"
                raise BadRow(problem, "rename one, or choose with data.columns")
            if fitting:
                found[field] = fitting[0]
        return found

    def _no_shape(self, names: Sequence[str]) -> BadRow:
        found = quoted([name.strip() for name in names])
        for field, name in self._named.items():
            if plain_name(name) not in map(plain_name, names):
                problem = f"there is no column {quoted(name)} among {found}"
                return BadRow(problem, f"correct data.columns.{field}")
        if self._classifies:
            remedy = "name them in data.columns.text and data.columns.label"
            return BadRow(f"no text and label columns among {found}", remedy)
        remedy = "use text, messages, or prompt and completion, or name yours in data.columns"
        return BadRow(f"the columns {found} fit no known shape", remedy)


def _refuse_half_a_pair(names: Sequence[str]) -> None:
    for name in names:
        if plain_name(name) in _HALF_A_PAIR:
            raise BadRow(
                f'"text" beside {quoted(name)} could be a document or half of a pair',
                "set data.columns.text, or data.columns.prompt and data.columns.completion",
            )


def _turn(role: str, content: object) -> Message:
    return {"role": role, "content": content}


def _history(value: object) -> list[Message]:
    pairs = from_json(value, "the history") or []
    if not isinstance(pairs, list) or any(not isinstance(p, list) or len(p) != 2 for p in pairs):
        raise BadRow(f"the history is {quoted(pairs)}", "make it a list of [question, answer]")
    turns = [t for asked, said in pairs for t in (_turn("user", asked), _turn("assistant", said))]
    return messages_of(turns, "the history")


def _conversation(messages: list[Message], fields: dict[str, Any]) -> Conversation:
    system = _turn("system", system_text(fields.get("system")))
    if system["content"].strip() and messages[:1] != [system]:
        messages = [system, *messages]
    return Conversation(messages, tools_of(fields.get("tools")))
