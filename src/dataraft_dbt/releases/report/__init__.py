"""A lake as one HTML file."""
