"""What changed between two releases, and what a build would change if it were published."""
