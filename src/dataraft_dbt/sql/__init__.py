"""Names, literals and types, as all engines share them."""
