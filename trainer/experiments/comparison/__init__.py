"""How two shard sets differ: Figures 7 and 8 of the DepthFlow paper, and numbers to go with them."""
