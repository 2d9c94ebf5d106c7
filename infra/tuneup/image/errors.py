class ImageError(Exception):
    """An image could not be built, found or published. The message says what to do."""
