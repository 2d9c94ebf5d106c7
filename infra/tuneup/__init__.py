"""Fine-tuning runs as infrastructure code."""
