class ImageError(Exception):
    """An image could not be built, found or published. The message says what to do."""


class NoAccess(ImageError):
    """A registry could not be reached, or refused us."""
