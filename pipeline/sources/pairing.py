"""Lists a dataset's samples: pairs each image with its mask, and opens no file."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.common.errors import UserError, some_of
from pipeline.sources import matching
from pipeline.sources.folders import VIDEO_FILES, Files, Folder, one_of, portable
from pipeline.sources.frame_order import frame_places
from pipeline.sources.items import Inventory, Item, VideoFile, VideoSource, frames_to_keep
from pipeline.sources.labels import Label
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

    def attach(item: Item) -> Item:
        name = item.name if item.name in folder else item.source.removesuffix(item.image.suffix)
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
        if at.images.resolve() == at.masks.resolve():
            raise UserError(f"{at.images} is given for both images and masks. Put them in two folders.")
        if at.images.is_file() and self.dataset.kind == "videos":
            self._add_video_file(at.images, portable(at.images.stem), Folder(at.masks).files)
            return
        images = Folder(at.images, without=[at.masks, *without], nested=nested)
        masks = Folder(at.masks, without=[at.images, *without], nested=nested)
        if at.video is not None:
            self._add_frames(at.video, images.files, masks.files)
        elif self.dataset.kind == "videos":
            self._add_videos(images, masks, Folder(at.images, VIDEO_FILES, [at.masks, *without]).files)
        else:
            _check_related(images, masks)
            self.inventory.items += self._pair_all("", images.files, masks.files)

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
                video = portable(images.path.resolve().name) if folder == "." else folder
                self._add_frames(video, frames_of.get(folder, {}), masks_of.get(folder, {}))
            elif folder in masks_of:
                self._add_video_file(one_of(files_of[folder]), folder, masks_of[folder])
            else:
                self.inventory.unused += files_of[folder]

    def _add_frames(self, video: str, frames: Files, masks: Files) -> None:
        pairs = self._pair_all(video, frames, masks)
        if not pairs:
            return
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

    def _pair(self, name: str, files: list[Path], masks: list[Path] | None, reading: Reading | None) -> Item:
        at, (image, *twins) = self.location, files
        called = f"{at.video}/{name}" if at.video else name
        item = Item(at.prefix + name + image.suffix, called, at.split, image, label=None)
        try:
            if twins:
                raise BadFile(image, f"has a twin with the extension {twins[0].suffix}; remove one")
            if masks:
                return replace(item, label=self._label(masks, reading))
            if self.dataset.kind == "stills" or self.dataset.every_frame_labelled:
                raise BadFile(image, "has no mask")
        except BadFile as fault:
            return replace(item, fault=fault)
        return item

    def _label(self, twins: list[Path], reading: Reading | None = None) -> MaskFile:
        own = self.dataset.reading
        return MaskFile(one_of(twins), replace(reading, drawn_on=own.drawn_on) if reading else own)


def _check_related(images: Folder, masks: Folder, *, by_name: bool = True) -> None:
    for folder in (images, masks):
        if not folder.files:
            raise UserError(
                f"{folder.path} holds no pictures. Check the path. A video is a folder of frames, "
                "or a file such as NAME.mp4 whose masks are in a folder NAME."
            )
    if by_name and not any(name in masks for name in images.files):
        raise UserError(
            f"No mask in {masks.path} is named like an image in {images.path}: compare "
            f"{next(iter(masks.files))} and {next(iter(images.files))}. Only the extensions may differ."
        )
