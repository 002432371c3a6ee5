"""Releases in Google BigQuery."""
