"""Rule SQL from another dialect than the engine's. Only a closed list of constructs gets through.

`constructs` is the list, and each engine's `rule_sql` says where it spells one otherwise.
`queries` and `expressions` take the SQL apart, and `calls` looks each part up.
"""
