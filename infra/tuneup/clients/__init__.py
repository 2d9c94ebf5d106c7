"""One client each for Google Cloud, Kubernetes and the Pulumi CLI."""
