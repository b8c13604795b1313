"""The one path from pictures to flow pictures, for builds and for `predict`."""
