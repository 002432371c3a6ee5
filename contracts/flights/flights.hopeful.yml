# The data breaks this: some flights go to airports that the list of airports lacks.
columns:
  dest: {type: string, references: airports.faa}
extra_columns: allow
