"""A database with our ledger in it."""
