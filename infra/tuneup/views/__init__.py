"""A checked plan as text, JSON or YAML, and figures as charts."""
