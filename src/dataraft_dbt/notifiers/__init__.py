"""Ready `notify` callbacks."""
