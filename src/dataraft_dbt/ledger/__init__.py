"""The record of all that happened to each asset: its entries, reading them, and adding more."""
