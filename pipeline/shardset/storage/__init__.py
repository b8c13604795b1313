"""Where a set's files lie: folders and URLs, with retries and a cache. Only this package uses the network."""
