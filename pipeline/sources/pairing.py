"""Lists a dataset's samples: pairs each image with its mask, and opens no picture."""

from collections import Counter
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pipeline.common.errors import UserError, some_of
from pipeline.sources import matching
from pipeline.sources.folders import PICTURES, VIDEO_FILES, Files, Folder, one_of, portable
from pipeline.sources.frame_order import frame_places
from pipeline.sources.items import Inventory, Item, VideoFile, VideoSource, frames_to_keep
from pipeline.sources.labels import Annotations, Label
from pipeline.sources.labels.finding import find_annotations, refuse_unread, split_folder, without_suffix
from pipeline.sources.labels.mask_files import MaskFile
from pipeline.sources.labels.options import Reading
from pipeline.sources.manifest import Description
from pipeline.sources.pictures import BadFile
from pipeline.sources.roots import Location


def take_inventory(
    dataset: Description,
    locations: Sequence[Location],
    *,
    without: Collection[Path] = (),
) -> Inventory:
    """Lists the samples. `without` names other inputs that may lie among the images."""
    inventory = Inventory()
    masks_seen: set[Path] = set()
    for location in locations:
        _Lister(inventory, masks_seen, dataset, location).add_all(without)
    if len({item.source for item in inventory.items}) < len(inventory.items):
        raise UserError("The manifest takes the same images twice. Give each folder or video once.")
    uses = Counter(item.label.path for item in inventory.items if item.label)
    claimed = [mask for mask, count in uses.items() if count > 1]
    if claimed and any(location.shares_masks for location in locations):
        raise UserError(f"Frames of several videos fit {some_of(claimed)}. Name such masks VIDEO_FRAME.")
    inventory.unused += sorted(masks_seen - uses.keys())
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


@dataclass(frozen=True)
class _Lister:
    """Adds what one location holds to an inventory."""

    inventory: Inventory
    masks_seen: set[Path]  # those that ought to find an image
    dataset: Description
    location: Location

    def add_all(self, without: Collection[Path]) -> None:
        at, nested = self.location, self.location.video is None
        if at.images.is_file():
            refuse_unread(at.images)
        if at.images.is_file() and self.dataset.kind == "videos":
            self._add_video_file(at.images, portable(at.images.stem), Folder(at.masks).files)
            return
        beside = at.images.resolve() == at.masks.resolve()
        images = Folder(at.images, without=without if beside else [at.masks, *without], nested=nested)
        masks = (
            copy(images)
            if beside or at.masks.is_file()
            else Folder(at.masks, without=[at.images, *without], nested=nested)
        )
        if beside:
            images.files, masks.files = split_folder(images.files)
        elif at.masks.is_file():
            masks.files = {}
        elif nested and images.files.keys().isdisjoint(masks.files):
            masks.files = without_suffix(images.files, masks.files) or masks.files
        if nested and images.files and images.files.keys().isdisjoint(masks.files):
            if annotations := find_annotations(at.masks, images.files, self.dataset.reading):
                self._add_annotated(images, annotations)
                return
            if beside:
                self._add_cut_outs(images)
                return
        if at.video is not None:
            self._add_frames(at.video, images.files, masks.files)
        elif self.dataset.kind == "videos":
            self._add_videos(images, masks, Folder(at.images, VIDEO_FILES, [at.masks, *without]).files)
        else:
            _check_related(images, masks)
            self.inventory.items += self._pair_all("", images.files, masks.files)

    def _add_annotated(self, images: Folder, annotations: Annotations) -> None:
        def item(name: str) -> Item:
            label, bare = annotations.labels.get(name), self._item(name, images.files[name])
            return replace(bare, fault=label) if isinstance(label, BadFile) else replace(bare, label=label)

        if not annotations.labels:
            hint = f" It labels {annotations.unused[0]}, which is not there." if annotations.unused else ""
            raise UserError(
                f"{self.location.masks} has nothing of a chosen class for any image in {images.path}.{hint}"
            )
        self.inventory.unused += annotations.unused
        if self.dataset.kind == "stills":
            self.inventory.items += map(item, annotations.labels)
            self.inventory.unlabelled += len(images.files) - len(annotations.labels)
            return
        for folder, frames in images.by_video().items():
            if not annotations.labels.keys().isdisjoint(frames):
                self._place(_video_name(images, folder), {name: item(name) for name in frames})
            else:
                self.inventory.unused.append(images.path / folder)

    def _add_cut_outs(self, images: Folder) -> None:
        """Each image's alpha is its mask."""
        if all(files[0].suffix.lower() in (".jpg", ".jpeg") for files in images.files.values()):
            refuse_unread(images.path)
            raise UserError(
                f"{images.path} is given for both images and masks, but holds no masks or labels."
            )
        own = Reading("alpha", drawn_on="stored")
        self._add_annotated(
            images, Annotations({name: MaskFile(files[0], own) for name, files in images.files.items()}, [])
        )

    def _add_videos(self, images: Folder, masks: Folder, video_files: Files) -> None:
        frames_of, masks_of = images.by_video(), masks.by_video()
        # A picture that has a folder of masks is an animation.
        animations = {name: files for name, files in images.files.items() if name in masks_of}
        files_of = {
            video: files for video, files in (animations | video_files).items() if video not in frames_of
        }
        frames_of = {
            video: kept
            for video, frames in frames_of.items()
            if (kept := {name: files for name, files in frames.items() if name not in files_of})
        }
        if not files_of.keys() & masks_of.keys():
            _check_related(images, masks, by_name=self.location.pair_by == "name")
        if missing := [
            video for video in self.location.videos or () if video not in frames_of and video not in files_of
        ]:
            raise UserError(
                f"{images.path} lacks videos that its split lists: {some_of(missing)}. Unpack it again."
            )
        for folder in self.location.videos or {**frames_of, **files_of, **masks_of}:
            if folder not in files_of:
                self._add_frames(
                    _video_name(images, folder), frames_of.get(folder, {}), masks_of.get(folder, {})
                )
            elif folder in masks_of:
                self._add_video_file(one_of(files_of[folder]), folder, masks_of[folder])
            else:
                self.inventory.unused += files_of[folder]

    def _add_frames(self, video: str, frames: Files, masks: Files) -> None:
        if pairs := self._pair_all(video, frames, masks):
            self._place(video, dict(zip(frames, pairs, strict=True)))

    def _place(self, video: str, frames: dict[str, Item]) -> None:
        pairs = list(frames.values())
        if video in self.inventory.videos:
            raise UserError(
                f"Two videos are called {video}, one of them in {self.location.images}. Rename one."
            )
        if self.location.frames_take_mask_size:
            first_mask = next((item.label.path for item in pairs if item.label), None)
            pairs = [replace(item, sized_like=first_mask) for item in pairs]
        by_name = dict(zip(frames, pairs, strict=True))
        try:
            placed = {
                place: by_name[name]
                for name, place in frame_places(list(frames), pairs[0].image.parent).items()
            }
        except BadFile as fault:
            placed = {0: replace(pairs[0], fault=fault)}
        self.inventory.videos[video] = VideoSource(len(pairs), [item.image for item in placed.values()])
        self.inventory.items += frames_to_keep(video, placed)

    def _add_video_file(self, file: Path, video: str, masks: Files) -> None:
        numbered = matching.by_number(masks, video)
        if not masks or len(numbered) < len(masks):
            raise UserError(f"{file} needs masks whose names end in their frame's number, as in 00012.png.")
        labels: dict[int, Label] = {number: self._label(masks[name]) for number, name in numbered.items()}
        source = self.location.prefix + video + file.suffix
        self.inventory.video_files.append(VideoFile(file.absolute(), source, video, labels))

    def _pair_all(self, video: str, images: Files, masks: Files) -> list[Item]:
        masks, reading = matching.choose_masks(masks, self.dataset.mask_files, video)
        self.masks_seen.update(*masks.values())
        if self.location.shares_masks:
            masks = matching.match_among_all_videos(images, masks, video)
        elif self.location.pair_by == "number":
            masks = matching.match_by_number(images, masks, video)
        elif video:
            masks = matching.renumbered(images, masks, video, self.dataset.first_frame)
        return [self._pair(name, files, masks.get(name), reading) for name, files in images.items()]

    def _item(self, name: str, files: list[Path]) -> Item:
        at, (image, *twins) = self.location, files
        fault = (
            BadFile(image, f"has a twin with the extension {twins[0].suffix}; remove one") if twins else None
        )
        called = f"{at.video}/{name}" if at.video else name
        return Item(at.prefix + name + image.suffix, called, at.split, image, label=None, fault=fault)

    def _pair(self, name: str, files: list[Path], masks: list[Path] | None, reading: Reading | None) -> Item:
        item = self._item(name, files)
        try:
            if masks and not item.fault:
                return replace(item, label=self._label(masks, reading))
            if self.dataset.kind == "stills" or self.dataset.every_frame_labelled:
                raise item.fault or BadFile(item.image, "has no mask")
        except BadFile as fault:
            return replace(item, fault=fault)
        return item

    def _label(self, twins: list[Path], reading: Reading | None = None) -> MaskFile:
        own = self.dataset.reading
        return MaskFile(one_of(twins), replace(reading, drawn_on=own.drawn_on) if reading else own)


def _video_name(images: Folder, folder: str) -> str:
    return portable(images.path.resolve().name) if folder == "." else folder


def _check_related(images: Folder, masks: Folder, *, by_name: bool = True) -> None:
    for folder in (images, masks):
        if not folder.files:
            refuse_unread(folder.path)
            raise UserError(
                f"{folder.path} holds no pictures. Check the path. A video is a folder of frames, "
                "or a file such as NAME.mp4 whose masks are in a folder NAME."
            )
    if by_name and not any(name in masks for name in images.files):
        raise UserError(
            f"No mask in {masks.path} is named like an image in {images.path}: compare "
            f"{next(iter(masks.files))} and {next(iter(images.files))}. "
            "Only the extension, and one common suffix, may differ."
        )
