"""Pulumi components. They take typed arguments, and never read `pulumi.Config`.

Their type tokens and the names of their children are part of every URN in state: keep them.
"""
