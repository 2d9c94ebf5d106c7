"""The Pulumi project that `tuneup init` writes."""
