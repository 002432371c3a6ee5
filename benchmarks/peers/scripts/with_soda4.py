import json
from pathlib import Path

from common import connection, contract, finish, sql_type, table
from soda_core.contracts import verify_contract_locally
from soda_duckdb import DuckDBDataSource

columns = []
for name, column in contract["columns"].items():
    checks = [] if column.get("nullable") else [{"missing": {}}]
    valid = {f"valid_{key}": column[key] for key in ("min", "max", "values") if key in column}
    if "pattern" in column:
        valid["valid_format"] = {"name": "pattern", "regex": f"^{column['pattern']}$"}
    checks += [{"invalid": valid}] * bool(valid)
    declared = {"name": name, "data_type": sql_type(column).partition("(")[0]}
    columns.append(declared | ({"checks": checks} if checks else {}))
checks = [{"schema": {}}, {"row_count": {}}, {"duplicate": {"columns": contract["key"]}}]
checks += [
    {"failed_rows": {"expression": f"not ({r['check']})"}} for r in contract.get("rules", [])
]
document = {"dataset": f"duckdb/main/{table}", "columns": columns, "checks": checks}
Path("soda.yml").write_text(json.dumps(document))

result = verify_contract_locally(
    data_sources=[DuckDBDataSource.from_existing_cursor(connection, name="duckdb")],
    contract_file_path="soda.yml",
)
assert not result.has_errors, result.get_errors_str()
finish(result.is_passed)
