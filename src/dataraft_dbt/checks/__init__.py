"""Contract to SQL to evidence."""
