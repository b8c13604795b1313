"""Ways in which a set goes bad. Each takes the `mixed` set's folder, and gives the file that it harmed."""

import hashlib
import io
import json
import tarfile
import zlib

from datasets_on_disk import edit_listing, flip_a_byte, listing_of


def _harm(extension, action):
    def harm(folder):
        action(path := next(folder.glob(f"stills/00001-*.{extension}")))
        return path

    return harm


def _cut_between_samples(path):
    with tarfile.open(path) as tar:
        second_sample = tar.getmembers()[5].offset
    path.write_bytes(path.read_bytes()[:second_sample])


def _flip_inside_an_image(path):
    with tarfile.open(path) as tar:
        image = next(member for member in tar if member.name.endswith("image.jpg"))
    flip_a_byte(path, image.offset_data + 900)


DAMAGE = {
    "cut between samples": _harm("tar", _cut_between_samples),
    "flipped byte": _harm("tar", _flip_inside_an_image),
    "missing": _harm("tar", lambda path: path.unlink()),
    "flipped byte in the index": _harm("json", lambda path: flip_a_byte(path, 30)),
}


def replace_file(folder, kind, data):
    """Swaps the first stills shard's `tar` or `index`, and lists its new hash, as a faulty writer would."""
    path = folder / "stills" / listing_of(folder)["parts"][1]["shards"][0][kind]["name"]
    path.write_bytes(data)
    listed = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    edit_listing(folder, lambda listing: listing["parts"][1]["shards"][0][kind].update(listed))
    return path


def as_an_earlier_release(folder):
    """Leaves the hashes of the pictures out of the first stills shard's index."""
    index = index_of(folder)
    for entry in index["samples"]:
        del entry["picture"], entry["phash"]
    replace_file(folder, "index", json.dumps(index).encode())


def with_comment(jpeg, text):
    return jpeg[:2] + b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text + jpeg[2:]


def index_of(folder):
    return json.loads(next(folder.glob("stills/00000-*.json")).read_text())


def repack(folder, change):
    """Lets `change` edit the members of the first still, by name. Every hash and checksum stays right."""
    index, stream = index_of(folder), io.BytesIO()
    old = next(folder.glob("stills/00000-*.tar")).read_bytes()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for entry in index["samples"]:
            members = {name: old[at : at + length] for name, (at, length, _) in entry["members"].items()}
            if entry is index["samples"][0]:
                change(members)
            entry["members"] = {}
            for name, data in members.items():
                entry["members"][name] = [tar.offset + 512, len(data), zlib.crc32(data)]
                header = tarfile.TarInfo(f"{entry['key']}.{name}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))
    replace_file(folder, "index", json.dumps(index).encode())
    return replace_file(folder, "tar", stream.getvalue())
