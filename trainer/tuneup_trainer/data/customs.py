"""What a run's conversations have in common, which a prompt to its model should have too."""

from typing import Any

from tuneup_trainer.data.messages import Conversation
from tuneup_trainer.data.shapes import Item, Pair


class Customs:
    def __init__(self) -> None:
        self.system = ""
        """Empty unless every row has the same."""
        self.tools: list[dict[str, Any]] = []
        """Empty unless every row has the same."""
        self._rows = self._thinking_rows = 0

    @property
    def thinking(self) -> bool:
        """Whether at least half of the rows reason before their answer."""
        return 2 * self._thinking_rows >= self._rows

    def see(self, item: Item) -> None:
        item = item.as_conversation() if isinstance(item, Pair) else item
        row = item if isinstance(item, Conversation) else Conversation([])
        system = next((m["content"] for m in row.messages[:1] if m["role"] == "system"), "")
        self.system = system if not self._rows or system == self.system else ""
        self.tools = row.tools if not self._rows or row.tools == self.tools else []
        self._rows += 1
        self._thinking_rows += row.is_thinking
