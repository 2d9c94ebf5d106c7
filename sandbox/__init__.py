"""The development toolchain and the local cluster. Nothing in the product imports this."""
