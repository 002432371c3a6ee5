"""The YAML files that people write: contracts, configuration, profiles."""
