"""The only code that knows one database from another."""
