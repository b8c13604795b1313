"""Copies files to any store. An index of them goes last, so a copy is complete or has none."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.common.files import is_system_file
from pipeline.common.threads import in_threads
from pipeline.shardset.storage.errors import MissingFile, StorageError
from pipeline.shardset.storage.hub import HubStore, commits_of
from pipeline.shardset.storage.stores import LocalStore, Store, StoredFile

CARD = "README.md"
_MAX_CARD_BYTES = 10**8


def copy_files(
    target: Store,
    files: Mapping[str, StoredFile],
    fetch: Callable[[str], AbstractContextManager[Path]],
    *,
    card: Callable[[], bytes],
    index: tuple[str, bytes],
    what: str,
    on_progress: Callable[[int], object],
) -> int:
    """Sends the files that the target does not hold whole, then a card and the index. Returns how many files.

    `fetch` yields the checked file of a name on the local disk. `what` is "set" or "model", for messages.
    """
    _held(target, files, index, what)  # before the lock leaves a trace in a folder of other files
    with target.receiving([*files, CARD, index[0]]):
        held = _held(target, files, index, what)
        whole = in_threads(lambda name: name in held and _folder_of(name, target).holds(files[name]), files)
        wanted = {name: files[name] for name, is_whole in zip(files, whole, strict=True) if not is_whole}
        for name, file in wanted.items():
            if name in held and file.sha256[:16] not in name:  # only then is another content surely damage
                raise _occupied(target, f"another {name}", what)
        on_progress(sum(file.size for name, file in files.items() if name not in wanted))
        for name in _send(target, wanted, fetch):
            on_progress(files[name].size)
        held = _held(target, files, index, what)  # a long copy leaves time for a card to be written there
        last = ({} if CARD in held else {CARD: card()}) | ({} if index[0] in held else dict([index]))
        if not isinstance(target, HubStore):
            for name, data in last.items():
                with TemporaryDirectory(prefix="flowshards-") as folder:
                    Path(folder, name).write_bytes(data)
                    target.put(name, Path(folder, name))
        elif last:
            target.commit(last, f"Complete the {what}")
    return len(wanted)


def own_card(store: Store) -> bytes | None:
    """Returns a store's card, which its makers may have added to. A link could name any private file."""
    if isinstance(store, LocalStore) and (store.path / CARD).is_symlink():
        return None
    try:
        return store.read_at_most(CARD, _MAX_CARD_BYTES)
    except MissingFile:
        return None


def _send(
    target: Store, files: Mapping[str, StoredFile], fetch: Callable[[str], AbstractContextManager[Path]]
) -> Iterator[str]:
    """Yields each name once its file is stored."""

    def put(name: str) -> str:
        with fetch(name) as path:
            target.put(name, path)
        return name

    if not isinstance(target, HubStore):
        yield from in_threads(put, files)
        return
    for names in commits_of(files):
        with ExitStack() as stack:
            paths = dict(zip(names, in_threads(stack.enter_context, map(fetch, names)), strict=True))
            target.commit(paths, f"Add {names[0]}" + f" to {names[-1]}" * (len(names) > 1))
        yield from names


def _folder_of(name: str, store: Store) -> Store:
    folder = name.rpartition("/")[0]
    return store / folder if folder else store


def _held(target: Store, files: Collection[str], index: tuple[str, bytes], what: str) -> set[str]:
    """Returns the names that the target holds, and refuses any other. People may be using what lies there."""
    (name, data), held = index, set()
    for each in target.names():
        if each in files or each in (name, CARD):
            held.add(each)
        elif not any(map(is_system_file, each.split("/"))):
            raise _occupied(target, each, what)
    if held == {CARD}:
        raise _occupied(target, CARD, what)
    if name in held:
        if not data.startswith(theirs := target.head(name, len(data) + 1)):
            raise _occupied(target, f"another {name}", what)
        if theirs != data:  # cut short
            held.remove(name)
    return held


def _occupied(target: Store, by: str, what: str) -> StorageError:
    return StorageError(
        f"{target} holds {by}, which is not part of this {what}. Copy to a new place, or empty that one."
    )
