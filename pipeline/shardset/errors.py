"""What reading or writing a shard set raises."""

from pipeline.common.errors import UserError

REMEDY = "Copy the set again, or run its build again, which replaces only what is damaged."


class ShardSetError(UserError):
    """A set cannot be read or written."""

    @property
    def cause(self) -> str:
        """The message without the remedy, for a list of damaged files."""
        return str(self).removesuffix(REMEDY).rstrip()


class MissingFile(ShardSetError):
    """A file of the set is absent."""


def missing(path: str) -> MissingFile:
    """Returns the error for an absent file."""
    return MissingFile(f"The shard file {path} is missing. {REMEDY}")


def damaged(path: str, how: str) -> ShardSetError:
    """Returns the error for a file with the wrong bytes."""
    return ShardSetError(f"The shard file {path} is damaged: {how}. {REMEDY}")
