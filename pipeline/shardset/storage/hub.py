"""A repository on the Hugging Face hub. It limits commits per hour, so files go in many at a time."""

from collections.abc import Iterator, Mapping
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec

from pipeline.common.errors import first_line, some_of
from pipeline.shardset.storage import remote
from pipeline.shardset.storage.cache import Cache
from pipeline.shardset.storage.errors import MissingFile, StorageError
from pipeline.shardset.storage.stores import StoredFile

if TYPE_CHECKING:
    from huggingface_hub import HfApi

COMMIT_FILES = 100  # the most that the hub recommends
COMMIT_BYTES = 5 * 10**9  # from a URL, a commit's files wait on the local disk


def is_hub_repository(url: str) -> bool:
    """Whether a URL is in one of the hub's repositories. Its buckets have no commits."""
    return url.startswith("hf://") and not url.startswith("hf://buckets/")


def commits_of(files: Mapping[str, StoredFile]) -> Iterator[list[str]]:
    """Groups files' names into commits, in order."""
    names: list[str] = []
    size = 0
    for name, file in files.items():
        if names and (len(names) == COMMIT_FILES or size + file.size > COMMIT_BYTES):
            yield names
            names, size = [], 0
        names.append(name)
        size += file.size
    if names:
        yield names


class HubStore(remote.RemoteStore):
    """A `Store` at `hf://`. It is read as any other URL is."""

    def __init__(self, url: str, cache: Cache | None) -> None:
        super().__init__(url, cache)
        # Of the large files that `names` saw. Its subfolders' stores share this dict.
        self._hashes: dict[str, str] = {}

    def names(self) -> list[str]:
        try:
            return self._patiently("", self._list, remote.PAUSES)
        except MissingFile:
            raise StorageError(
                f"There is no repository or branch to hold {self}, or it is private. Create it first, "
                "and log in with `hf auth login`. "
                "A dataset's address is hf://datasets/OWNER/NAME, and a model's hf://OWNER/NAME."
            ) from None

    def holds(self, file: StoredFile) -> bool:
        """Whether the store has this file, whole. The hub knows a large file's hash with no download."""
        known = self._hashes.get(self._prefix + file.name)
        return known == file.sha256 if known else super().holds(file)

    def commit(self, files: Mapping[str, Path | bytes], message: str) -> None:
        """Stores these files under their names, in one commit."""
        if refusal := self._patiently("", partial(self._commit, files, message), remote.PAUSES):
            raise StorageError(f"Cannot commit to {self}: {refusal}")

    def _list(self) -> list[str]:
        system, root = fsspec.url_to_fs(self._url)
        system.invalidate_cache()
        top = f"{system.resolve_path(root).unresolve().rstrip('/')}/"
        found = {path.removeprefix(top): info for path, info in system.find(root, detail=True).items()}
        self._hashes.clear()
        self._hashes.update({name: info["lfs"].sha256 for name, info in found.items() if info.get("lfs")})
        return list(found)

    def _commit(self, files: Mapping[str, Path | bytes], message: str) -> str | None:
        """One attempt. Returns the cause and remedy of a refusal that trying again at once cannot mend."""
        from huggingface_hub import CommitOperationAdd, HfApi
        from huggingface_hub.errors import HfHubHTTPError

        system, root = fsspec.url_to_fs(self._url)
        place = system.resolve_path(root)
        api = HfApi(endpoint=system.endpoint, token=system.token)
        repository = {"repo_id": place.repo_id, "repo_type": place.repo_type, "revision": place.revision}
        paths = {f"{place.path_in_repo}/{name}".lstrip("/"): file for name, file in files.items()}
        try:
            additions = [CommitOperationAdd(path, file) for path, file in paths.items()]
            api.create_commit(operations=additions, commit_message=message, **repository)
        except HfHubHTTPError as error:
            status = error.response.status_code
            cause = error.server_message.rstrip(".") if error.server_message else first_line(error)
            if status == HTTPStatus.TOO_MANY_REQUESTS:
                return f"{cause}. Run the command again later; it goes on where it stopped."
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                return f"{cause}. Log in with `hf auth login`, or set HF_TOKEN, with a token that may write."
            raise
        finally:
            system.invalidate_cache(root)
        if ignored := _absent(api, repository, list(paths)):
            return f"it left out {some_of(ignored, 3)}. Check the repository's .gitignore."
        return None


def _absent(api: "HfApi", repository: dict[str, Any], paths: list[str]) -> list[str]:
    """A commit silently skips what the repository's `.gitignore` names."""
    present = {info.path for info in api.get_paths_info(paths=paths, **repository)}
    return [path for path in paths if path not in present]
