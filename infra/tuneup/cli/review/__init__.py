"""What merging a change would do, as one comment on its pull request.

`affected` finds the stacks. `preview` or `offline` turns each into an `Outcome`. `markdown` writes
the comment, and `github` posts it.
"""
