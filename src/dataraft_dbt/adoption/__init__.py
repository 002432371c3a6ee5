"""Putting a running project's tables behind releases, and giving them back."""
