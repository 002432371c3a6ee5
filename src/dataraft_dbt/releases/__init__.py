"""What consumers and operators do with releases."""
