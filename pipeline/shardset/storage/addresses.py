"""Chooses the store for an address."""

from pathlib import Path
from urllib.parse import unquote

from pipeline.common.urls import is_url
from pipeline.shardset.storage.cache import Cache
from pipeline.shardset.storage.hub import HubStore, is_hub_repository
from pipeline.shardset.storage.remote import RemoteStore
from pipeline.shardset.storage.stores import LocalStore, Store


def open_store(location: str | Path, cache: Cache | None = None, complaint: str = Store.complaint) -> Store:
    """Returns the store at a folder or a URL. `complaint` words the message for a missing or damaged file."""
    address = str(location)
    store: Store
    if address.startswith("file://"):
        store = LocalStore(Path(unquote(address.removeprefix("file://"))))
    elif is_url(address):
        store = (HubStore if is_hub_repository(address) else RemoteStore)(address, cache)
    else:
        store = LocalStore(Path(address).expanduser())
    store.complaint = complaint
    return store
