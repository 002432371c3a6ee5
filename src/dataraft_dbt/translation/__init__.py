"""Rule SQL from another dialect than the engine's. Only a closed list of constructs gets through.

`function_list` is the list. An engine gets its core, and asks for more in its own `rule_sql`.
`queries` and `expressions` take the SQL apart, and `calls` looks each part up.
"""
