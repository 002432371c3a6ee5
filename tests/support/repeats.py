"""Cases that `.ci/run` leaves out on a slow engine, since a quicker one proves the same there.

`make test-all` runs them. An entry is a file's name, or the start of a test's id within its file.
"""

import os

# DuckLake takes the SQL of checks, reports and comparisons from DuckDB unchanged.
_ON_DUCKLAKE = (
    *(f"test_{name}.py" for name in ("drift_after_pruning", "policy", "real_files", "report")),
    *("test_rules.py", "test_sensitive.py", "test_failures.py"),
    "test_values_are_shown_when_asked_for",
    "test_a_diff_of_a_wide_table",
    *("test_keys.py", "test_leeway.py", "test_a_rollback_takes_its_bundle"),
    "test_a_rule_that_reads_more_than_its_row",
    "test_a_column_counts_as_read",
    "test_our_own_conditions_call_only",
    "test_no_check_is_carried_over_from_proofs",
    "test_a_lock_file_counts_only",
    "test_the_projects_other_namespaces",
    "test_each_step_may_die_anywhere",
    "test_a_copy_that_the_old_table_has_outrun",
    "test_a_diff_reads_only_what_is_not_shared",
)
# The writer's steps are those of a catalog in a file. What differs is who may write at once.
_ON_DUCKLAKE_POSTGRES = (
    "test_a_publisher_killed_before_each_write",
    "test_a_view_that_only_mentions_a_part",
)
# Snowflake's emulator goes through the same committer and ledger at a fifth of the cost. Trino
# keeps what rests on its own SQL, types and races, and one case of each operation.
_ON_TRINO = (
    *("test_drift_after_pruning.py", "test_policy.py", "test_report.py"),
    "test_values_are_shown_when_asked_for",
    "test_a_name_that_is_taken_is_foreseen",
    "test_a_publisher_that_starts_midway",
    "test_a_publisher_killed_before_each_write",  # test_trino_commit.py dies at each stage
    "test_a_lost_answer_publishes_exactly_once[trino-False",
    "test_a_part_that_was_tampered_with",
    "test_after_a_crash_no_release_is_half_erased",
    "test_the_projects_other_namespaces",
    "test_what_a_killed_write_left_is_named",
    "test_a_candidate_is_kept_until",
    "test_the_rows_are_those_that_the_run_counted[trino-2",
    "test_a_restore_that_dies_shows_nothing",
    "test_kills_races_and_ctrl_c",
    "test_the_manuals_rules_count_the_same",
    "test_each_step_may_die_anywhere",
    "test_a_copy_that_the_old_table_has_outrun",
    "test_a_copy_that_a_killed_adoption_left",
    "test_a_build_from_scratch_is_kept",
    "test_two_schemas_each_have_an_orders",
    "test_a_contracts_key_comes_first",
    "test_a_diff_agrees_with_a_model",
    "test_without_productions_table",
    "test_history_ids_and_views_come_back",  # tests/stored restores a whole lake
    "test_a_rollback_takes_its_bundle",  # another test rolls a bundle back
    "test_under_any_contract_a_lost_or_narrowed_column",
    "test_a_name_that_someone_takes_midway",  # test_releases.py has a name that is taken before
    "test_auto_judges_rows_and_measures",  # another test measures drift
    "test_failing_rows_are_productions_only",
    "test_other_formats_run_here_too",  # test_real_files.py runs them
    "test_a_slow_finisher_leaves_no_view_of_a_release",  # test_trino_commit.py has a slow one
)
# The emulator has DuckDB's limits and arithmetic, and not Snowflake's.
_ON_SNOWFLAKE = ("test_a_diff_of_a_wide_table", "test_a_diff_agrees_with_a_model")
# Spark is as slow as Trino. It keeps a round of random faults, since it has no other test of kills.
_ON_SPARK = (
    *(one for one in _ON_TRINO if one != "test_kills_races_and_ctrl_c"),
    "test_a_lost_answer_publishes_exactly_once[spark-False",
    "test_the_rows_are_those_that_the_run_counted[spark-2",
    "test_a_diff_of_a_wide_table",
    "test_it_foresees_the_verdict",
    "test_verify_finds_each_kind_of_tampering",  # doctor tampers too
    "test_a_bundle_is_published_and_rolled_back_whole",  # and rolls a bundle back
    "test_clean_rows_pass_each_kind_of_check",  # and has these very checks
    "test_columns_may_change_between_releases",
)
# Databricks' front has Spark's SQL and our code for it. It repeats what rests on its connector, its
# adapter, its versions or its grants.
_ONLY_ON_DATABRICKS = (
    *("test_doctor.py", "test_due_tests.py", "test_spark.py"),
    "test_views_say_what_dbt_said",
    "test_a_models_grants_take_the_place",
    "test_a_role_that_is_taken_off_loses_everything_even_on_a_blocked_night",
    "test_a_role_that_is_taken_off_loses_a_release_made_at_the_same_time[databricks-the change-F",
    "test_an_administrators_grant_survives",
    "test_mending_that_fails_halfway",
    "test_readers_keep_their_names_through_adoption",
    "test_values_and_types_come_back",
    "test_a_check_on_a_column_with_an_awkward_name",
    "test_the_digest_of_known_rows",
)
# Each statement passes Google's analyser, which is slow. Doctor keeps each kind of check, the
# switch, the rollback and the race, and test_bigquery.py has what is BigQuery's own.
_ON_BIGQUERY = (
    *_ON_TRINO,
    *("test_against.py", "test_leeway.py", "test_production_state.py", "test_sensitive.py"),
    "test_clean_rows_pass_each_kind_of_check",
    "test_eight_first_publishers",
    "test_readers_follow_a_simple_model",
    "test_a_models_grants_reach_the_names",
    "test_a_restored_lake_and_an_erased_release",
    "test_a_role_that_an_earlier_version",
    "test_what_an_earlier_version_grants",
    "test_a_bundle_is_not_read_in_part",
    "test_a_bundle_is_published_and_rolled_back",
    "test_verify_finds_each_kind_of_tampering",
    "test_a_lost_answer_publishes_exactly_once[bigquery-False",
    "test_a_view_that_only_mentions_a_part",
    "test_a_condition_keeps_the_same_rows",
    "test_a_diff_of_retyped_columns",
    "test_drift_is_measured",
    "test_a_release_that_has_lost_rows",
)
_REPEATS = {
    "bigquery": _ON_BIGQUERY,
    "ducklake": _ON_DUCKLAKE,
    "ducklake_postgres": _ON_DUCKLAKE_POSTGRES,
    "snowflake": _ON_SNOWFLAKE,
    "spark": _ON_SPARK,
    "trino": _ON_TRINO,
}


def is_a_repeat(item, engine):
    """Whether the case is left out on this engine. Asking for more faults brings them all back."""
    if os.environ.get("DATARAFT_ALL_CASES") or os.environ.get("DATARAFT_KILLS"):
        return False
    if engine == "databricks":
        return not _is_among(item, _ONLY_ON_DATABRICKS)
    return _is_among(item, _REPEATS.get(engine, ()))


def _is_among(item, listed):
    return item.path.name in listed or item.name.startswith(listed)
