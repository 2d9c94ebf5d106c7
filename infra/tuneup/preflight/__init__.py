"""Named checks of a plan against the facts. Any can be waived, and none does I/O."""
