"""The most that a set may hold. Writers and readers share these, so that whatever is written opens."""

MB = 10**6

MAX_PIXELS = 120_000_000
MAX_SIDE = 65_500  # JPEG's own limit
MAX_MEMBER_BYTES = 512 * MB
MAX_LISTING_BYTES = 100 * MB
MAX_INDEX_BYTES = 100 * MB
MAX_SHARD_SAMPLES = 100_000
MAX_PART_SAMPLES = 100_000_000
