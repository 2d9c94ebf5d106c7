"""Answer a prompt or label a text with a finished run's base model and its tuned one."""
