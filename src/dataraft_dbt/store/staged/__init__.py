"""Committing where each statement stands alone: prepare, commit, then settle the views."""
