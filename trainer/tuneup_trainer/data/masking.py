"""Find the assistant's words in a rendered conversation.

Templates trim, escape and rewrite earlier turns, so the words cannot be searched for. Instead the
conversation is rendered again with one turn replaced by a marker: what differs is that turn.
"""

import json
import re
from dataclasses import dataclass

from tuneup_trainer.data.messages import REASONING_KEYS, Conversation, Message
from tuneup_trainer.data.rows import BadRow, Notes
from tuneup_trainer.data.template import ChatTemplate, marker, shared_length
from tuneup_trainer.data.values import check_unicode

Span = tuple[int, int]

_MARKER = marker("turn")
_OTHER_TEMPLATE = "remove them, or give another template as data.chat_template"


@dataclass(frozen=True)
class MaskedText:
    text: str
    trained: list[Span]
    """The characters that carry loss."""


def mask_conversation(
    conversation: Conversation, template: ChatTemplate, eos: str, notes: Notes
) -> MaskedText:
    messages = _fitted(conversation, template, eos, notes)
    text = template.render(messages, conversation.tools)
    check_unicode(text, "the conversation")
    _check_context_is_shown(messages, text)
    closing = ""
    if template.left_open:
        calls = "tool_calls" in messages[-1]
        closing = template.call_terminators[0] if calls else template.terminator
    text += closing

    spans: list[Span] = []
    for index, message in enumerate(messages):
        if not _is_trained(message):
            continue
        after = index + 1
        if "tool_calls" in message:  # Its results make no sense without it, so they go too.
            while after < len(messages) and messages[after]["role"] in ("tool", "assistant"):
                after += 1
        replaced = [*messages[:index], {"role": "assistant", "content": _MARKER}, *messages[after:]]
        before, found, rest = template.render(replaced, conversation.tools).partition(_MARKER)
        start = _start(text, before, template)
        if "tool_calls" in message:
            end = _end_of_call(text, start, message, template)
        else:
            end = _end_of_words(text, rest + closing, template)
        if not found or start < 0 or end <= start or (spans and start < spans[-1][1]):
            raise BadRow(
                f"turn {index + 1} cannot be told from the rest under this chat template",
                "simplify the row, or give another template as data.chat_template",
            )
        _check_answer_is_shown(message, text[start:end], notes)
        spans.append((start, end))
    return MaskedText(text, spans)


def _is_trained(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("weight") != 0


def _start(text: str, before: str, template: ChatTemplate) -> int:
    start = shared_length(text, before)
    if start == len(before):
        return start
    if len(before) - start > len(template.header):
        return -1
    # A thought or a tool call has its own opening, which the model must learn to write.
    if before.endswith(template.opening):
        start = min(start, len(before) - len(template.opening))
    for tag in template.tag.finditer(text, max(start - 100, 0), start + 100):
        if tag.start() < start < tag.end():
            return tag.start()
    return start


def _end_of_words(text: str, rest: str, template: ChatTemplate) -> int:
    if not text.endswith(rest):
        return -1
    closing = rest.lstrip()
    end = len(text) - len(closing)
    for terminator in template.terminators:
        if closing.startswith(terminator):
            return end + len(terminator)
    other = template.tag.match(closing)  # Such as the tag between two messages of one speaker.
    return end + other.end() if other else len(text) - len(rest)


def _end_of_call(text: str, start: int, message: Message, template: ChatTemplate) -> int:
    own_text = json.dumps(message, ensure_ascii=False, default=str)
    if any(terminator in own_text for terminator in template.call_terminators):
        return -1
    closers = template.call_terminators + (template.terminators if template.left_open else [])
    ends = [at + len(closer) for closer in closers if (at := text.find(closer, start)) >= 0]
    return min(ends, default=-1)


def _fitted(
    conversation: Conversation, template: ChatTemplate, eos: str, notes: Notes
) -> list[Message]:
    """The turns, in a form that this template shows in full."""
    messages = list(conversation.messages)
    roles = [message["role"] for message in messages]
    trained = [index for index, message in enumerate(messages) if _is_trained(message)]
    if "user" not in roles:
        raise BadRow("the conversation has no user turn", "add one or remove the row")
    if not trained:
        raise BadRow("the conversation has no assistant turn to learn", "add one or remove the row")
    if conversation.tools and not template.takes_tools:
        raise BadRow("the model's chat template cannot show tools", _OTHER_TEMPLATE)
    if not template.call_terminators and any("tool_calls" in message for message in messages):
        raise BadRow("the model's chat template cannot show tool calls", _OTHER_TEMPLATE)
    if trained[-1] < len(messages) - 1:
        notes.add("lost the turns after their last answer")
        del messages[trained[-1] + 1 :]

    for index in trained:
        content = without_ending(messages[index]["content"], [*template.terminators, eos])
        messages[index] = messages[index] | {"content": content}
    if not template.takes_system and roles[0] == "system" and "user" in roles[: len(messages)]:
        notes.add("had their system text moved into the first user turn")
        first = roles.index("user")
        opening = [m for m in messages[:first] if m["role"] == "system"] + [messages[first]]
        messages[first] = messages[first] | {"content": "\n\n".join(m["content"] for m in opening)}
        messages = [m for i, m in enumerate(messages) if i >= first or m["role"] != "system"]
    return messages


def without_ending(text: str, endings: list[str]) -> str:
    """Drop stop tokens that the row's author added, so that it ends in exactly one."""
    # Matched backwards, so that a long run of them takes linear time.
    backwards = "|".join(re.escape(ending[::-1]) for ending in endings)
    found = re.match(rf"(?:\s*+(?:{backwards}))*+", text[::-1])
    return text[: len(text) - (found.end() if found else 0)]


def _shows(text: str, words: str) -> bool:
    words = words.strip()
    return words in text or json.dumps(words, ensure_ascii=False)[1:-1] in text


def _check_context_is_shown(messages: list[Message], text: str) -> None:
    for number, message in enumerate(messages, 1):
        if message["role"] != "assistant" and not _shows(text, message["content"]):
            problem = f"the model's chat template leaves out turn {number} ({message['role']})"
            raise BadRow(problem, "remove it, or give another template as data.chat_template")


def _check_answer_is_shown(message: Message, trained: str, notes: Notes) -> None:
    called = [call["function"]["name"] for call in message.get("tool_calls", ())]
    if any(trained.count(name) < called.count(name) for name in called):
        raise BadRow("the model's chat template leaves out a tool call", "make one call a turn")
    parts = [message["content"], *(message.get(key, "") for key in REASONING_KEYS)]
    pieces = [piece for part in parts for piece in part.replace("<think>", "").split("</think>")]
    if not all(_shows(trained, piece) for piece in pieces):
        notes.add("had assistant text, such as earlier reasoning, left out by the chat template")
