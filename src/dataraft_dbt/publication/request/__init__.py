"""What a caller asked to publish."""
