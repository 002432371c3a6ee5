"""A lake: its settings, finding it, opening it, and changing it."""
