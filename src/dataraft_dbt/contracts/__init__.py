"""The one contract model, and a reader for each format."""
