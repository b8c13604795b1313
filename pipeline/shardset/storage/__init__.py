"""Files in folders and at URLs, with retries, checks and a cache. It knows nothing of what they hold."""
