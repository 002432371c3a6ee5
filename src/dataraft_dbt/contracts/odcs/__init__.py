"""The Open Data Contract Standard (ODCS) 3.x, read and written."""
