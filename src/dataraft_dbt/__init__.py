"""Turn a successful dbt build into an immutable, contract-checked release."""
