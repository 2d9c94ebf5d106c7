"""OpenAI, ShareGPT and Gemini turns, in the one form that chat templates take."""

import json
from dataclasses import dataclass, field
from typing import Any

from tuneup_trainer.data.excerpts import column, excerpt
from tuneup_trainer.data.marks import mark_against
from tuneup_trainer.data.rows import BadRow, Notes, plain_name
from tuneup_trainer.data.thoughts import (
    REASONING_KEYS,
    REASONING_NAMES,
    reasoning_in,
    thought_and_words,
)
from tuneup_trainer.data.values import from_json, objects, optional_text, required_text

Message = dict[str, Any]

MAX_TURNS = 500  # Each assistant turn costs one more rendering of the whole conversation.
_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "model", "bot", "chatgpt", "ai", "functioncall"),
    "tool": ("tool", "function", "observation", "ipython", "functionresponse"),
}
_ROLE_OF = {spelling: role for role, spellings in _ROLES.items() for spelling in spellings}


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    """An assistant turn with `weight: 0` is context, and carries no loss."""
    tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_thinking(self) -> bool:
        """Whether the assistant reasons in the last exchange that is learnt."""
        thinks = last = False
        for message in self.messages:
            thinks &= message["role"] != "user"
            if is_trained(message):
                last = thinks = thinks or bool(thought_and_words(message)[0])
        return last


def is_trained(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("weight") != 0


def messages_of(value: object, what: str, notes: Notes) -> list[Message]:
    turns = objects(value, what)
    if len(turns) > MAX_TURNS:
        raise BadRow(f"{what} is over the limit of {MAX_TURNS} turns", "split the conversation")
    messages = [
        m for i, turn in enumerate(turns, 1) for m in _turn(turn, f"turn {i} of {what}", notes)
    ]
    messages = _with_analysis_as_reasoning(messages)
    _pair_calls_with_results(messages)
    return messages


def tools_of(value: object) -> list[dict[str, Any]]:
    tools = []
    for tool in objects(value, "tools"):
        declared = tool.get("functionDeclarations") or tool.get("function_declarations")
        for function in objects(declared, "tools") or [tool.get("function", tool)]:
            tools.append({"type": "function", "function": function})
    return tools


def system_text(value: object) -> str:
    if isinstance(value, dict):  # Gemini wraps it like a turn.
        parts = objects(value.get("parts"), "the system text")
        return "".join(optional_text(part.get("text"), "the system text") for part in parts)
    return optional_text(value, "the system text")


def _turn(turn: dict[str, Any], what: str, notes: Notes) -> list[Message]:
    fields = {plain_name(key): value for key, value in turn.items() if value is not None}
    speaker = plain_name(str(fields.get("role", fields.get("from", ""))))
    if not speaker and "parts" in fields:
        speaker = "user"  # Gemini's default.
    if speaker not in _ROLE_OF:
        found = f"the role {excerpt(speaker)}" if speaker else "no role"
        raise BadRow(f"{what} has {found}", "use system, user, assistant or tool")
    content = fields.get("content", fields.get("value", fields.get("parts")))
    calls = objects(fields.get("toolcalls"), f"tool_calls in {what}")
    calls = calls + ([fields["functioncall"]] if "functioncall" in fields else [])
    if speaker == "functioncall":
        parsed, content = from_json(content, what), None
        calls = parsed if isinstance(parsed, list) else [parsed]

    role = _ROLE_OF[speaker]
    results: list[Message] = []
    if role == "tool" and isinstance(content, dict):
        content = json.dumps(content, ensure_ascii=False)
    thoughts = [optional_text(reasoning_in(fields.get(name)), what) for name in REASONING_NAMES]
    content = [content] if isinstance(content, dict) else content
    if isinstance(content, list):
        content, more_calls, results = _parts(content, role, thoughts, what)
        calls = calls + more_calls
    if results and not content:
        return results
    may_be_empty = calls or role in ("system", "tool")
    text = (optional_text if may_be_empty else required_text)(content, what)
    if role == "system" and not text.strip():
        return []

    message: Message = {"role": role, "content": text}
    if calls:
        message["tool_calls"] = [_call(call, what) for call in calls]
    for key in ("name", "tool_call_id", "channel"):
        if extra := optional_text(fields.get(plain_name(key)), f"{key} in {what}"):
            message[key] = extra
    if thought := "\n\n".join(dict.fromkeys(filter(str.strip, thoughts))):
        message |= dict.fromkeys(REASONING_KEYS, thought)
    if fields.get("weight", 1) not in (0, 1, "0", "1"):
        raise BadRow(f"{what} has the weight {excerpt(fields['weight'])}", "use 0 or 1")
    if role == "assistant" and (mark := mark_against(turn, verdicts=True, answer=lambda: text)):
        message["weight"] = 0
        if mark != "weight":  # `weight: 0` is the usual way to say so, and needs no note.
            notes.add(f"had a turn that is only context, as its {column(mark)} says")
    return [*results, message]


def _with_analysis_as_reasoning(messages: list[Message]) -> list[Message]:
    """gpt-oss's own logs hold reasoning as a turn before the answer, in the channel `analysis`."""
    kept, thoughts = [], []
    for message in messages:
        if message.pop("channel", "") == "analysis" and "tool_calls" not in message:
            thoughts.append(message["content"])
            continue
        if thoughts and message["role"] == "assistant":
            message |= dict.fromkeys(REASONING_KEYS, "\n\n".join(thoughts))
            thoughts = []
        kept.append(message)
    if thoughts:
        raise BadRow("the conversation ends in reasoning, with no answer", "add the answer")
    return kept


def _parts(
    parts: list[Any], role: str, thoughts: list[str], what: str
) -> tuple[str, list[Any], list[Message]]:
    """The text, the tool calls and their results. Reasoning is added to `thoughts`."""
    text, calls, results = "", [], []
    for part in parts:
        part = part if isinstance(part, dict) else {"text": part}
        fields = {plain_name(key): value for key, value in part.items() if value is not None}
        if role == "assistant" and (mark := mark_against(part, verdicts=True, answer=str)):
            raise BadRow(f"{what} has a part that is marked by {column(mark)}", "mark whole turns")
        kind = plain_name(str(fields.get("type", "text")))
        holder = next((key for key in ("text", kind, "value", "content") if key in fields), None)
        if holder and (kind in REASONING_NAMES or fields.get("thought") is True):
            thoughts.append(optional_text(reasoning_in(fields[holder]), what))
        elif holder and (holder == "text" or kind.endswith("text")):
            words = fields[holder]
            words = words.get("value", words) if isinstance(words, dict) else words
            text += optional_text(words, what)
        elif "functioncall" in fields:
            calls.append(fields["functioncall"])
        elif isinstance(result := fields.get("functionresponse"), dict):
            content = json.dumps(result.get("response"), ensure_ascii=False, default=str)
            results.append({"role": "tool", "name": result.get("name"), "content": content})
        else:
            raise BadRow(f"{what} has a part that is not text: {excerpt(part)}", "remove it")
    return text, calls, results


def _call(call: Any, what: str) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadRow(f"a tool call in {what} has no name", "give it name and arguments")
    given = function.get("arguments", function.get("args", function.get("parameters")))
    arguments = from_json(given, f"the arguments of a tool call in {what}") or {}
    if not isinstance(arguments, dict):
        raise BadRow(f"the arguments of a tool call in {what} are not an object", "make them one")
    function = {"name": function["name"], "arguments": arguments}
    return {"id": call.get("id"), "type": "function", "function": function}


def _pair_calls_with_results(messages: list[Message]) -> None:
    """Fill in the ids and names that templates need, and that some formats leave out."""
    waiting: list[dict[str, Any]] = []
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            waiting = list(message.get("tool_calls", ()))
            for index, call in enumerate(waiting):
                call["id"] = call["id"] or f"call{position:03}{index:02}"
        elif message["role"] == "tool" and waiting:
            call = next((c for c in waiting if c["id"] == message.get("tool_call_id")), waiting[0])
            waiting.remove(call)
            message.setdefault("tool_call_id", call["id"])
            message["name"] = message.get("name") or call["function"]["name"]
