"""All that can stop an asset before it is frozen."""
