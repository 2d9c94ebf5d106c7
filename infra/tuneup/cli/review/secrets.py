"""Find the secrets that the comment must not show."""

from tuneup.cli.review.documents import flattened
from tuneup_trainer.spec.secrets import SECRET_NAME


def named_as_secret(document: object) -> set[str]:
    """The values of variables such as WANDB_API_KEY, in an environment or a stack's settings."""
    values = flattened(document).items()
    return {value for key, value in values if isinstance(value, str) and SECRET_NAME.search(key)}
