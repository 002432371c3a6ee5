"""pandera's schemas, models and YAML as contracts. Only this package imports pandera."""
