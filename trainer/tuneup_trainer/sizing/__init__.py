"""How much memory and disk a run needs. Preview and the trainer share it, without torch."""
