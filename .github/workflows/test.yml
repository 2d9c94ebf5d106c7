name: Test

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Cache the tools that are compiled from Go
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          key: go-tools-${{ hashFiles('sandbox/go/**', 'sandbox/controllers/catalog.py') }}
          # Each folder's name has a hash of its own pins, so an older cache is safe to start from.
          restore-keys: go-tools-
          path: |
            ~/.cache/tuneup/containerd-*
            ~/.cache/tuneup/fake-gcs-server-*
            ~/.cache/tuneup/jobset-*
            ~/.cache/tuneup/kueue-*
            ~/.cache/tuneup/pulumi-resource-kubernetes-*
            ~/.cache/tuneup/registry-*
            ~/.cache/tuneup/training-operator-*
      - name: Lint, and run every tier
        # The sandbox's node needs root.
        run: sudo --set-home env CI=true XDG_CACHE_HOME="$HOME/.cache" .ci/run
