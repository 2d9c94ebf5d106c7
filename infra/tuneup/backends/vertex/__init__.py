"""Vertex AI custom jobs over REST, because pulumi-gcp has no resource for them."""
