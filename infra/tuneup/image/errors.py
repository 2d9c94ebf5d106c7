class ImageError(Exception):
    """An image could not be built, found or published."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}. {remedy}")
        self.problem, self.remedy = problem, remedy


class RegistryError(ImageError):
    """A registry could not be reached, or refused us."""
