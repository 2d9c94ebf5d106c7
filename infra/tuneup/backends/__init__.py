"""Turn a workload into manifests, and read its status."""
