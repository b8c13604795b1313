"""From a shard set to batches: sample order, decoding and augmentation. `ShardDataset` is public."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.data.dataset import ShardDataset

__all__ = ["ShardDataset"]


def __getattr__(name: str) -> Any:
    """Imports torch on first use, because `fit --help` reads this package's settings."""
    if name not in __all__:
        raise AttributeError(name)
    from trainer.data.dataset import ShardDataset

    return ShardDataset
