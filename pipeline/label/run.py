"""What `label` does with its options: finds the files, makes the masks that are missing, and reports."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from pipeline.build.distribute import Needs, Task, head_start, run_tasks
from pipeline.common.console import note, one_line
from pipeline.common.errors import UserError
from pipeline.common.outputs import OwnedFolder, claim_folder
from pipeline.estimators.sam import Sam
from pipeline.label.ledger import Ledger, Verdict
from pipeline.label.options import LabelOptions
from pipeline.label.plan import Unit, fingerprints_of, group_units, list_units
from pipeline.label.review import PAGE, review_page
from pipeline.label.work import Labelled, label_units
from pipeline.sources.items import Inventory
from pipeline.sources.manifest import Description
from pipeline.sources.outcomes import refuse_known_faults, report, settle_faults
from pipeline.sources.pairing import take_inventory
from pipeline.sources.pictures import count_pixels
from pipeline.sources.roots import Location

_BYTES_A_PIXEL = 60  # a decoded picture, and the masks of those that are read ahead
_WORTH_A_HEAD_START = 1000  # images; fewer are hashed in a moment
_OUT_OF_REACH = "not made, as their shot has no labelled object"


def label(options: LabelOptions) -> None:
    """Writes the masks that `options.out` lacks, and its review page."""
    kind = "videos" if options.videos else "stills"
    dataset = Description(dataset=kind, kind=kind).overridden_by(vars(options))
    location = Location(options.images, options.masks, for_labelling=True)
    inventory = take_inventory(dataset, [location], without=[options.out])
    units = list_units(inventory, dataset)
    _check_files(inventory, units, options)
    sam = Sam.locate(options.sam_model, options.sam_size)
    with claim_folder(options.out, [options.images, options.masks]) as folder:
        ledger = Ledger(folder, options, sam)
        folder.refuse_others([PAGE])
        _make_missing(units, dataset, sam, folder, ledger, options)
        _conclude(folder, ledger, inventory, units, sam, options)


def _make_missing(
    units: Sequence[Unit],
    dataset: Description,
    sam: Sam,
    folder: OwnedFolder,
    ledger: Ledger,
    options: LabelOptions,
) -> None:
    groups = group_units(units, videos=options.videos)
    needs = _needs(groups, sam, folder)
    needs.folder.mkdir(exist_ok=True)
    is_long = (
        not folder.names and groups[1:] and sum(len(unit.frames) for unit in units) > _WORTH_A_HEAD_START
    )
    with head_start(sam, len(groups), needs, options) if is_long else nullcontext():
        fingerprints = dict(zip((unit.name for unit in units), fingerprints_of(units, dataset), strict=True))
        done = {unit.name for unit in units if ledger.is_done(unit, fingerprints[unit.name])}
        ledger.start(units, done)
        note(f"{dataset.kind.title()} to label: {len(units) - len(done):,} of {len(units):,}.")

        def commit(results: list[Labelled]) -> None:
            while results:  # which also frees them
                ledger.commit(result := results.pop(), fingerprints[result.name])

        tasks = [
            Task(partial(label_units, group, sam, needs.folder), sum(len(unit.frames) for unit in group))
            for group in group_units([unit for unit in units if unit.name not in done], videos=options.videos)
        ]
        run_tasks(tasks, needs, options, commit)


def _check_files(inventory: Inventory, units: Sequence[Unit], options: LabelOptions) -> None:
    if not options.skip_bad:
        refuse_known_faults(inventory, inventory.images.values())
    if not options.videos and not any(entry.has_boxes for entry in inventory.entries.values()):
        raise UserError(
            f"{options.masks} has no box of a chosen class. Masks and outlines go straight to `build`. "
            "To fill in the other frames of videos, add --videos."
        )
    if (options.mask_every or 1) > 1 and not inventory.video_files:
        raise UserError("--mask-every counts a video file's frames. Name these masks like their images.")
    if not units:
        refuse_known_faults(inventory, inventory.images.values())
        raise UserError("The folders hold no image with a label. Check the paths.")


def _needs(groups: Sequence[Sequence[Unit]], sam: Sam, folder: OwnedFolder) -> Needs:
    pixels = max(count_pixels(group[0].frames[0].image) for group in groups)
    remedy = "Use fewer --workers, or a smaller --sam-size. Finished masks are kept."
    return Needs(folder.scratch.absolute(), True, sam.memory(pixels) + _BYTES_A_PIXEL * pixels, remedy)


def _conclude(
    folder: OwnedFolder,
    ledger: Ledger,
    inventory: Inventory,
    units: Sequence[Unit],
    sam: Sam,
    options: LabelOptions,
) -> None:
    masks = [(unit, list(ledger.masks_of(unit))) for unit in units]
    faults = {source: reason for unit in units for source, reason in ledger.faults_of(unit).items()}
    verdicts = Counter(mask.verdict for _, own in masks for mask in own)
    counts = {verdict.value: verdicts[verdict] for verdict in Verdict}
    total = sum(len(unit.frames) for unit in units) - len(faults)
    counts[_OUT_OF_REACH] = total - verdicts.total()
    terms = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    summary = f"Masks: {total:,} ({terms})." if total else "Masks: 0."
    folder.write(PAGE, review_page(folder.path, masks, str(sam), summary).encode())

    report(inventory, faults)
    note(summary)
    if others := ledger.count_others():
        note(f"Masks that an earlier run made from other --images or --masks, which stay: {others:,}.")
    faults = {at.source: str(at.fault) for at in inventory.images.values() if at.fault} | faults
    settle_faults([f"{source}: {reason}" for source, reason in faults.items()], options.skip_bad)
    ledger.finish()
    print(
        one_line(f"{folder.path} is complete. Look at {folder.path / PAGE}, then build with it as --masks.")
    )
