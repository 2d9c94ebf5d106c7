"""What a storage benchmark's results say, as text, as JSON and as a plot."""
