import json

from common import connection, contract, finish, sql_type, table
from soda.scan import Scan

types = {name: sql_type(column) for name, column in contract["columns"].items()}
checks = ["row_count > 0", {"schema": {"fail": {"when wrong column type": types}}}]
for name, column in contract["columns"].items():
    if not column.get("nullable"):
        checks.append(f"missing_count({name}) = 0")
    valid = {f"valid {key}": column[key] for key in ("min", "max", "values") if key in column}
    if "pattern" in column:
        valid["valid regex"] = f"^{column['pattern']}$"
    if valid:
        checks.append({f"invalid_count({name}) = 0": valid})
checks.append(f"duplicate_count({', '.join(contract['key'])}) = 0")
for rule in contract.get("rules", []):
    expression = {
        f"{rule['name']} expression": f"count(case when not ({rule['check']}) then 1 end)"
    }
    checks.append({f"{rule['name']} = 0": expression})

scan = Scan()
scan.disable_telemetry()
scan.add_duckdb_connection(connection)
scan.set_data_source_name("duckdb")
scan.add_sodacl_yaml_str(json.dumps({f"checks for {table}": checks}))
scan.execute()
scan.assert_no_error_logs()
print(scan.get_checks_fail_text())
finish(not scan.has_check_fails())
