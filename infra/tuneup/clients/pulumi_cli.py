"""Read a stack's state with the Pulumi CLI. Each call may raise ProgramFailed.

Pulumi shows a program no state, and the Automation API's export always decrypts the secrets.
"""

from typing import Any

from tuneup.clients.programs import ProgramFailed, output_of

UNATTENDED = ("--non-interactive", "--color=never")


class NoSuchStack(ProgramFailed):
    pass


def ask(*words: str, **options: Any) -> str:
    """What a command prints. The options are those of `programs.run`."""
    try:
        return output_of("pulumi", *words, *UNATTENDED, **options)
    except ProgramFailed as error:
        if "no stack named" in str(error):
            raise NoSuchStack(error) from None
        raise
