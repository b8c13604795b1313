"""The options that choose where motion comes from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, get_args

from click import Choice, IntRange, option

from pipeline.common.cli import group_of, path
from pipeline.common.console import note
from pipeline.estimators import DEFAULT_DEPTH_MODEL, DEFAULT_FLOW_MODEL
from pipeline.shardset.schema import Kind
from pipeline.sources.maps import DepthKind
from pipeline.sources.pictures import MadeOn

USER_FLOW_MAX_SIDE = 960
EXCLUSIVE = ("--depth-model --depth-from", "--flow-model --flow-from")
_OPTIONS_OF_THE_OTHER = {
    "depth": ["flow_model", "flow_weights", "flow_from"],
    "flow": ["depth_model", "depth_from"],
}


@dataclass(frozen=True, kw_only=True)
class MotionOptions:
    """The values of `motion_options`. None leaves the choice to the manifest, checkpoint or default."""

    motion: str | None = None
    depth_model: str | None = None
    depth_from: Path | None = None
    depth_kind: DepthKind | None = None
    maps_made_on: MadeOn | None = None
    flow_model: str | None = None
    flow_weights: str | None = None
    flow_from: Path | None = None
    flow_max_side: int | None = None
    seed: int = 0
    raw: bool = False  # keep optical flow's vectors beside its picture

    @property
    def chooses_motion(self) -> bool:
        """Whether the user has named a model or a folder, or asked for depth."""
        chosen = (self.depth_model, self.depth_from, self.flow_model, self.flow_weights, self.flow_from)
        return self.motion == "depth" or any(chosen)

    def motion_for(self, kind: Kind) -> str:
        """Returns `flow` or `depth`."""
        if kind == "stills":
            return "flow" if self.flow_from else "depth"
        return self.motion or ("depth" if self.depth_from else "flow")

    def for_kind(self, kind: Kind) -> Self:
        """Chooses between flow and depth, and drops the options of the other."""
        motion = self.motion_for(kind)
        cleared: dict[str, Any] = dict.fromkeys(_OPTIONS_OF_THE_OTHER[motion])
        return replace(self, motion=motion, **cleared)

    def applied_to(self, kind: Kind) -> Self:
        """Returns `for_kind`, with a note that names the options which it drops."""
        self.note_unused([kind])
        return self.for_kind(kind)

    def note_unused(self, kinds: Sequence[Kind]) -> None:
        """Names the options that none of these kinds of input uses."""
        if len(motions := set(map(self.motion_for, kinds))) != 1:
            return
        dropped = _OPTIONS_OF_THE_OTHER[motion := motions.pop()]
        if unused := [f"--{name.replace('_', '-')}" for name in dropped if getattr(self, name)]:
            inputs, hint = " and ".join(kinds), " (see --motion)" * ("videos" in kinds)
            note(f"Not used, as these {inputs} get their motion from {motion}{hint}: {', '.join(unused)}.")

    def for_own_files(self) -> Self:
        """Bounds the size at which flow is estimated, unless the user has. A manifest's is native."""
        return replace(self, flow_max_side=USER_FLOW_MAX_SIDE) if self.flow_max_side is None else self


stills_option = option(
    "--stills/--no-stills",
    default=None,
    show_default="auto-detect",
    help="Whether a folder's pictures are separate photos, or a video's frames.",
)
motion_options = group_of(
    option("--depth-model", metavar="HUB_NAME|DIR", show_default=DEFAULT_DEPTH_MODEL, help="For stills."),
    option("--depth-from", type=path, metavar="DIR", help="Depth maps, named like their images."),
    option(
        "--depth-kind", type=Choice(get_args(DepthKind)), help="Whether near or far is greater in the depth."
    ),
    option(
        "--flow-model",
        metavar="NAME",
        show_default=DEFAULT_FLOW_MODEL,
        help="raft, raft-small, dis, or any of ptlflow's.",
    ),
    option(
        "--flow-from", type=path, metavar="DIR", help="Flow pictures or vectors, named like their images."
    ),
    option(
        "--maps-made-on", type=Choice(get_args(MadeOn)), help="As --masks-drawn-on, for given depth and flow."
    ),
    option("--flow-weights", metavar="NAME|FILE", show_default="sintel for raft, things for raft-small"),
    option(
        "--flow-max-side",
        type=IntRange(0),
        show_default=f"{USER_FLOW_MAX_SIDE}, but 0 for a manifest",
        help="Estimate flow at no more than this size; 0 is native.",
    ),
    option("--motion", type=Choice(["flow", "depth"]), help="With depth, videos get flow as stills do."),
    option("--seed", type=IntRange(0), default=0, help="For synthetic motion."),
)
