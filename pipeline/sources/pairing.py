"""Lists a dataset's samples: finds its images and label entries, and joins the two."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from pipeline.common.errors import UserError, some_of
from pipeline.sources import matching
from pipeline.sources.folders import PICTURES, VIDEO_FILES, Files, Folder, by_folder, one_of, portable
from pipeline.sources.frame_order import frame_places
from pipeline.sources.items import NO_MASK, NO_MASKS, Inventory, Item, VideoFile, VideoSource, frames_to_keep
from pipeline.sources.joining import join
from pipeline.sources.labels import EmptyLabel, Entry
from pipeline.sources.labels.finding import Found, find_labels, refuse_unread
from pipeline.sources.labels.marks import first_frames_in
from pipeline.sources.labels.mask_files import MaskFile
from pipeline.sources.labels.regions import BOXES_ALONE
from pipeline.sources.manifest import Description
from pipeline.sources.matching import Claims
from pipeline.sources.pictures import BadFile
from pipeline.sources.roots import Location


def take_inventory(
    dataset: Description, locations: Sequence[Location], *, without: Collection[Path] = ()
) -> Inventory:
    """Lists the samples. `without` names other inputs that may lie among the images."""
    inventory = Inventory()
    for location in locations:
        _Lister(inventory, dataset, location).add_all(without)
    if any(location.shares_masks for location in locations):
        uses = Counter(item.label.path for item in inventory.items if item.label)
        if claimed := [mask for mask, count in uses.items() if count > 1]:
            raise UserError(f"Frames of several videos fit {some_of(claimed)}. Name such masks VIDEO_FRAME.")
    return inventory


def with_companions(items: Sequence[Item], folder: Folder, what: str) -> list[Item]:
    """Finds each item's file in a folder that mirrors the images folder, or else the dataset's root."""

    is_one_video = len({item.video for item in items}) == 1

    def attach(item: Item) -> Item:
        names = [item.name, item.source.removesuffix(item.image.suffix)]
        if PurePosixPath(item.source).parent.suffix.lower() in VIDEO_FILES | PICTURES:
            # Files made from a video file may count from 0 where its masks count from 1.
            for prefix in [f"{item.video}/", *[""] * is_one_video]:
                names = [f"{prefix}{item.frame:05d}"] if f"{prefix}00000" in folder else names
        name = next((name for name in names if name in folder), names[0])
        try:
            if name not in folder:
                raise BadFile(item.image, f"has no {what}")
            return replace(item, companion=folder.find(name))
        except BadFile as fault:
            return replace(item, fault=item.fault or fault)

    attached = [attach(item) for item in items]
    if not any(item.companion for item in attached):
        raise UserError(
            f"{folder.path} holds no {what} named like an image, such as {items[0].name}. Check the path."
        )
    return attached


@dataclass
class _Lister:
    """Adds what one location holds to an inventory."""

    inventory: Inventory
    dataset: Description
    location: Location
    needs_masks: bool = False  # whether an image, or a video, that has no label is an error
    first_frames: dict[str, int] | None = None  # by video file, where `label` wrote the masks

    def add_all(self, without: Collection[Path]) -> None:
        at = self.location
        folder = partial(Folder, nested=at.video is None)
        if at.images.is_file():
            refuse_unread(at.images)
        beside = at.masks is not None and at.images.resolve() == at.masks.resolve()
        images_in = partial(
            folder, at.images, without=[*filter(None, [at.masks]), *without], skip_outputs=True
        )
        video_files: Files = {}
        if at.images.is_file() and self.dataset.kind == "videos":
            images, video_files = video_files, {portable(at.images.stem): [at.images.absolute()]}
        else:
            images = images_in().files
            video_files = (
                images_in(VIDEO_FILES).files if self.dataset.kind == "videos" and not at.video else {}
            )
        if not (images or video_files):
            refuse_unread(at.images)
            raise UserError(
                f"{at.images} holds no pictures. Check the path. A video is a folder of frames, "
                "or a file such as NAME.mp4 whose masks are in a folder NAME."
            )
        if at.masks is None:
            found = Found(images, {}, [Entry(name, file, None) for name, (file, *_) in images.items()])
        elif at.video and (masks := folder(at.masks).files):
            found = Found(images, masks, [])
        else:
            labels_in = images_in if beside else partial(folder, at.masks, without=[at.images, *without])
            found = find_labels(images, at.masks, labels_in, self.dataset.reading, beside)
        self.first_frames = first_frames_in(at.masks) if at.masks else None
        self.needs_masks = not (found.entries or at.for_labelling or self.first_frames is not None)
        entries = [*map(self._settled, found.entries), *self._mask_entries(found.masks)]
        if self.dataset.kind == "videos":
            self._add_videos(found.images, video_files, entries)
            return
        claims = self._join(found.images, entries)
        self._refuse_unrelated(found.images, entries, [each for own in claims.values() for each in own])
        self._record(entries)
        for name, files in found.images.items():
            item = self._add_image(name, files, claims.get(name, ()), self.needs_masks)
            if item.label or item.fault:
                self.inventory.items.append(item)

    def _settled(self, entry: Entry) -> Entry:
        if entry.has_boxes and not self.location.for_labelling:
            return entry._replace(label=BadFile(entry.path, BOXES_ALONE))
        if entry.label is None and self.dataset.keep_empty:
            return entry._replace(label=EmptyLabel(entry.path))
        return entry

    def _mask_entries(self, masks: Files) -> Iterator[Entry]:
        own = self.dataset.reading
        for folder, files in by_folder(masks).items():
            files, reading = matching.choose_masks(
                files, self.dataset.mask_files, self.location.video or folder
            )
            reading = replace(reading, drawn_on=own.drawn_on) if reading else own
            for name, twins in files.items():
                try:
                    file = one_of(twins)
                    self.inventory.twins += [twin for twin in twins if twin is not file]
                    yield Entry(name, file, MaskFile(file, reading))
                except BadFile as fault:
                    yield Entry(name, fault.path, fault)

    def _record(self, entries: Sequence[Entry]) -> None:
        self.inventory.entries.update(((entry.path, entry.number), entry) for entry in entries)

    def _places(self, images: Collection[str], names: Sequence[str]) -> dict[str, list[int]]:
        at = self.location
        masks = at.masks or at.images
        root, labels_root = (path.parent if path.is_file() else path for path in (at.images, masks))
        return join(images, names, root, labels_root)

    def _join(self, images: Files, entries: Sequence[Entry]) -> Claims:
        places = self._places(images, [entry.name for entry in entries])
        return _spoil_shared({image: [entries[place] for place in own] for image, own in places.items()})

    def _entries_by_video(self, videos: Collection[str], entries: Sequence[Entry]) -> Claims:
        """Joins the entries' folders with the videos, as if each held one file of the same name."""
        groups = defaultdict(list)
        for entry in entries:
            groups[entry.name[: entry.name.rfind("/") + 1] + "_"].append(entry)
        targets, names = {str(PurePosixPath(video, "_")): video for video in videos}, list(groups)
        places = self._places(targets, names)
        uses = Counter(place for own in places.values() for place in own)
        return {
            targets[target]: [entry for place in own if uses[place] == 1 for entry in groups[names[place]]]
            for target, own in places.items()
        }

    def _add_videos(self, images: Files, video_files: Files, entries: Sequence[Entry]) -> None:
        at = self.location
        # A picture that has a folder of labels is an animation.
        folders = {entry.name.rpartition("/")[0] for entry in entries}
        animations = {name: files for name, files in images.items() if name in folders}
        frames_of = by_folder({name: files for name, files in images.items() if name not in animations})
        files_of = {
            name: files for name, files in (animations | video_files).items() if name not in frames_of
        }
        if missing := [
            video for video in at.videos or () if video not in frames_of and video not in files_of
        ]:
            raise UserError(
                f"{at.images} lacks videos that its split lists: {some_of(missing)}. Unpack it again."
            )

        entries_of = self._entries_by_video([*frames_of, *files_of], entries)
        numbered = {video: matching.by_number(entries_of.get(video, ()), video) for video in files_of}
        in_files = {id(entry) for video in files_of for entry in entries_of.get(video, ())}
        frames = {name: files for own in frames_of.values() for name, files in own.items()}
        claims = self._join(frames, [entry for entry in entries if id(entry) not in in_files])
        for folder, own in frames_of.items():
            if folder in (at.videos or frames_of):
                claims |= self._by_numbers(folder, own, entries_of.get(folder, []), claims)
        joined = [*claims.values(), *(own for each in numbered.values() for own in each.values())]
        if at.masks and not at.video:
            self._refuse_unrelated(frames | files_of, entries, [entry for own in joined for entry in own])

        # The entries of videos that a split does not list are no part of the dataset.
        unlisted = (frames_of.keys() | files_of.keys()) - set(at.videos) if at.videos else set()
        outside = {id(entry) for video in unlisted for entry in entries_of.get(video, ())}
        outside |= {
            id(at) for video in unlisted for name in frames_of.get(video, ()) for at in claims.get(name, ())
        }
        self._record([entry for entry in entries if id(entry) not in outside])
        for video in at.videos or {**frames_of, **files_of}:
            if video in frames_of:
                self._add_frames(video, frames_of[video], claims)
                self.inventory.unlabelled_videos += video_files.get(video, [])
            elif numbered[video] or at.masks is None:
                file = one_of(files_of[video])
                source = at.prefix + video + file.suffix
                first = (self.first_frames or {}).get(video)
                self.inventory.video_files.append(VideoFile(file, source, video, numbered[video], first))
            else:
                self.inventory.unlabelled_videos += files_of[video]

    def _by_numbers(self, folder: str, frames: Files, entries: list[Entry], by_path: Claims) -> Claims:
        """Returns what takes the place of the paths' claims on these frames, where the user says how."""
        video, first = self._video_name(folder), self.dataset.first_frame
        if self.location.shares_masks:
            claims: Claims | None = matching.match_among_all_videos(frames, entries, video)
        elif self.location.pair_by == "number":
            claims = matching.match_by_number(frames, entries, video)
        else:
            by_name = not by_path.keys().isdisjoint(frames)
            claims = matching.match_from_first_frame(frames, entries, video, first, by_name)
        return {} if claims is None else {name: [] for name in frames} | _spoil_shared(claims)

    def _add_frames(self, folder: str, frames: Files, claims: Claims) -> None:
        video, inventory = self._video_name(folder), self.inventory
        if video in inventory.videos:
            raise UserError(
                f"Two videos are called {video}, one of them in {self.location.images}. Rename one."
            )
        items = {
            name: self._add_image(name, files, claims.get(name, ()), self.dataset.every_frame_labelled)
            for name, files in frames.items()
        }
        first = next(iter(items.values()))
        is_wanted = any(item.label or item.fault for item in items.values())
        if not (is_wanted or self.needs_masks):
            inventory.unlabelled_videos += [] if any(map(claims.get, frames)) else [first.image.parent]
            return
        if self.location.frames_take_mask_size:
            first_mask = next((item.label.path for item in items.values() if item.label), None)
            items = {name: replace(item, sized_like=first_mask) for name, item in items.items()}
        try:
            if not is_wanted:
                raise BadFile(first.image.parent, NO_MASKS)
            placed = {
                place: items[name] for name, place in frame_places(list(items), first.image.parent).items()
            }
        except BadFile as fault:
            inventory.images |= {item.source: replace(item, fault=fault) for item in items.values()}
            placed = {0: replace(first, fault=fault)}
        inventory.videos[video] = VideoSource(len(items), [item.image for item in placed.values()])
        inventory.items += frames_to_keep(video, placed)

    def _add_image(self, name: str, files: list[Path], entries: Sequence[Entry], needs_mask: bool) -> Item:
        at, (image, *twins), fault = self.location, files, None
        if (source := at.prefix + name + image.suffix) in self.inventory.images:
            raise UserError("The manifest takes the same images twice. Give each folder or video once.")
        if twins and (needs_mask or self.dataset.kind == "videos" or any(each.label for each in entries)):
            fault = BadFile(image, f"has a twin with the extension {twins[0].suffix}; remove one")
        elif needs_mask and not entries:
            fault = BadFile(image, NO_MASK)
        called = f"{at.video}/{name}" if at.video else name
        return self.inventory.add_image(Item(source, called, at.split, image, None, fault=fault), entries)

    def _video_name(self, folder: str) -> str:
        return self.location.video or (
            portable(self.location.images.resolve().name) if folder == "." else folder
        )

    def _refuse_unrelated(self, images: Files, entries: Sequence[Entry], joined: Sequence[Entry]) -> None:
        """Says in one line why no image at all has a label that can be used."""
        at = self.location
        if not entries:
            raise UserError(f"{at.masks} holds no masks and no labels. Check the path.")
        labelled = [entry for entry in joined if entry.label]
        example = next((entry for entry in entries if entry.label), entries[0])
        if not joined or (not labelled and example.label):
            raise UserError(
                f"No label in {at.masks} is named like an image in {at.images}: compare "
                f"{example.name} and {next(iter(images))}. {self._remedy(images, example)}"
            )
        if not labelled:
            raise UserError(
                f"{at.masks} has no object of a chosen class for any image in {at.images}. "
                "Check --object, or give --keep-empty for a set of negatives."
            )
        if not self.location.for_labelling and all(entry.has_boxes for entry in labelled):
            raise BadFile(labelled[0].path, f"{BOXES_ALONE}.")

    def _remedy(self, images: Files, entry: Entry) -> str:
        last = entry.name.rpartition("/")[2]
        alike = next((files[0] for name, files in images.items() if name.rpartition("/")[2] == last), None)
        if alike and entry.number is None:
            return f"If {entry.path.parent} labels {alike.parent}, give those as --masks and --images."
        if alike:
            return "Their folders disagree. Give --images the folder that the labels name."
        remedy = "Only the extension, and for mask pictures one common suffix, may differ."
        if self.dataset.kind == "videos":
            remedy += (
                " To pair frames by number, give --first-frame. A video file's labels end in their frame's"
                " number, and lie in a folder of its name unless it is the only video."
            )
        return remedy


def _spoil_shared(claims: Claims) -> Claims:
    """Turns an entry that fits several images into a fault of each."""
    uses = Counter(id(entry) for own in claims.values() for entry in own)
    for image, own in claims.items():
        if len(own) == 1 and uses[id(entry := own[0])] > 1:
            reason = f"fits {image} and other images alike; name the label by its image's whole path"
            claims[image] = [entry._replace(label=BadFile(entry.path, reason))]
    return claims
