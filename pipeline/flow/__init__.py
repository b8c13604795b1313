"""The one path from pictures to flow pictures, for builds, `flow` and `predict`. Two names are public."""

from pipeline.flow.maker import FlowMaker, flow_from_depth

__all__ = ["FlowMaker", "flow_from_depth"]
