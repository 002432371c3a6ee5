"""The `dataraft` command: parse, call the library, print."""
