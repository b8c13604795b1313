"""What reading or writing a shard set raises."""

from pipeline.shardset.storage.errors import StorageError

REMEDY = "Copy the set again, or run its build again, which replaces only what is damaged."
COMPLAINT = "The shard file {path} {fault}. " + REMEDY

# One class, so that a caller need not tell a fault of the format from one of its storage.
ShardSetError = StorageError


def damaged(path: str, how: str) -> ShardSetError:
    """Returns the error for a shard whose content is wrong."""
    return ShardSetError(COMPLAINT.format(path=path, fault=f"is damaged: {how}"))
