"""A model's card: what it is, what it learnt from, what flow it expects, and how to use it."""

import shlex
from collections.abc import Sequence

from pipeline.common.console import one_line
from pipeline.report.card import as_list, as_text
from pipeline.report.facts import credit_and_terms
from pipeline.shardset.models import ModelListing, TrainingPart
from pipeline.shardset.schema import Estimator

_HEADER = """\
---
library_name: flowshards
pipeline_tag: image-segmentation
tags: [video-object-segmentation, optical-flow]
---
"""


def model_card(listing: ModelListing, address: str | None) -> str:
    """Returns a model's README as Markdown. With no address, its command is for the model's own folder."""
    sections = [f"## {as_text(title)}\n\n{as_list(facts)}" for title, facts in model_facts(listing)]
    return "\n".join(
        [
            _HEADER,
            "# A flowshards model\n",
            "It segments the main object of a video or a photo, from the picture and its optical flow.",
            "The terms of its training data may bind its users too.\n",
            "To use it:\n"
            if address
            else "To use it from this folder, or with its URL in place of the dot:\n",
            f"    {usage(listing, address or '.')}\n",
            *sections,
        ]
    )


def model_facts(listing: ModelListing) -> list[tuple[str, dict[str, str]]]:
    """Returns the card's sections, each with its facts by label."""
    flow, depth = (_expected(listing.trained_on, kind) for kind in ("flow", "depth"))
    settings = (f"{name} {value}" for name, value in listing.architecture.items() if name != "vit_shape")
    scores = ", ".join(
        f"{name.replace('JF', 'J&F').replace('_', ' ')} {x:.4f}" for name, x in listing.scores.items()
    )
    stills = depth.in_full() if depth else "Any depth model; none is recorded"
    if listing.still_flow == "image":
        stills = "No depth model; the image takes the place of its flow"
    network = {
        "Architecture": ", ".join(settings),
        "Training steps": f"{listing.step:,}",
        "Videos need": flow.in_full() if flow else "Any flow model; none is recorded",
        "Stills need": stills,
        "Validation": scores or "Not scored during training",
        "Weights": f"{listing.weights.size / 10**6:,.1f} MB, SHA-256 {listing.weights.sha256}",
    }
    return [("Network", network), *map(_data_facts, listing.trained_on)]


def usage(listing: ModelListing, address: str) -> str:
    """Returns the command that uses the model on videos."""
    flow = _expected(listing.trained_on, "flow")
    weights = " --flow-weights FILE" if flow and flow.sha256 and not flow.weights else ""
    model = one_line(shlex.quote(address))
    return f"flowshards predict --checkpoint {model} VIDEOS{weights} --cutout --out results"


def _expected(parts: Sequence[TrainingPart], kind: str) -> Estimator | None:
    """The model of the part with the most weight, in the latest training that had any, as in `predict`."""
    used = (part.origin.estimator for part in sorted(parts, key=lambda part: (part.inherited, -part.weight)))
    return next((each for each in used if each.kind == kind and each.name != "given"), None)


def _data_facts(part: TrainingPart) -> tuple[str, dict[str, str]]:
    facts = {
        **credit_and_terms(part.origin),
        "Contents": part.contents,
        "Split": part.origin.split,
        "Model-labelled": part.model_labelled,
        "Motion": str(part.origin.estimator),
        "Weight": str(part.weight),
    }
    title = f"{'Earlier training' if part.inherited else 'Training'} data: {part.name}"
    return title, {label: value for label, value in facts.items() if value}
