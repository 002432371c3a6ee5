"""Orchestrators, and the other systems that a publication fits into."""
