"""What every part shares: errors, console output, options, files, TOML, weights, devices and batching."""
