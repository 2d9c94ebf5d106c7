"""The trainer's commands: train, check, measure and predict."""
