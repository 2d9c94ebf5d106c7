"""What differs from one task to the next, a file for each: model, loss, scores and export."""
