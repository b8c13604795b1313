"""What reading or writing stored files raises."""

from pipeline.common.errors import UserError


class StorageError(UserError):
    """Stored files cannot be read or written."""


class MissingFile(StorageError):
    """A file is absent."""
