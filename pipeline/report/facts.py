"""What a part is and how it was made, in the words that the card, `inspect` and the gallery share."""

from collections import Counter

from pipeline.shardset.schema import Listing, Origin, Part


def facts_of(part: Part, listing: Listing) -> dict[str, str]:
    """Returns a part's facts by label. Names are as given, and each medium escapes them its own way."""
    origin = part.origin
    settings = {**origin.estimator.settings, **origin.settings, "seed": origin.seed}
    empty_masks = sum(shard.empty_masks for shard in part.shards)
    facts = {
        "Contents": part.contents,
        "Shards": f"{len(part.shards):,}, of {part.size / 10**6:,.1f} MB in all",
        "Share of training samples": f"{part.weight / sum(each.weight for each in listing.parts):.0%}",
        **credit_and_terms(origin),
        "Selected from": "; then from ".join(map(str, origin.selections)),
        "Images and masks from": "; then from ".join(map(str, origin.reflows)),
        "Model-labelled": part.model_labelled_share,
        "Split": origin.split,
        "Protocol": origin.protocol,
        "Motion": str(origin.estimator),
        "Hash of the model": origin.estimator.sha256,
        "Settings": ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None),
        "Empty masks": f"{empty_masks:,}" if empty_masks else None,
        "Samples left out": f"{len(part.skipped):,}" if part.skipped else None,
    }
    return {label: value for label, value in facts.items() if value}


def credit_and_terms(origin: Origin) -> dict[str, str]:
    """Returns the facts that every card of a dataset, or of a model trained on it, must carry."""
    return {
        "Dataset": origin.dataset,
        "Credit": _unwrapped(origin.credit),
        "Terms": _unwrapped(origin.terms) or "Not stated; those of the source images and masks apply",
    }


def videos_of(part: Part) -> list[tuple[str, str, str]]:
    """Returns each video's name, its number of frames, and how many of them are labelled."""
    labelled: Counter[str] = Counter()
    for piece in (piece for shard in part.shards for piece in shard.videos):
        labelled[piece.name] += piece.labelled
    return [(video.name, f"{video.frames:,}", f"{labelled[video.name]:,}") for video in part.videos]


def _unwrapped(prose: str | None) -> str:
    """A manifest may wrap its prose over several lines."""
    return " ".join((prose or "").split())
