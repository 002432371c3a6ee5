"""Refusing a model that shows different readers different values, since its copy would not."""

from __future__ import annotations

import re
from collections.abc import Sequence

from dataraft_dbt.engines.policies import require_no_faults, subject
from dataraft_dbt.engines.postgres.catalog import RELATIONS
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.standard import literals

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_WHO_READS = re.compile(
    r"\b((?i:current_user|current_role|session_user|system_user|pg_has_role(?=\s*\())|USER)\b"
)
# A setting with a dot in its name is an application's own, such as its tenant.
_OWN_SETTING = re.compile(r"(?i)\b(current_setting)\s*\(\s*'[^']*\.")

# Each model, and each relation that it reads through plain views, with the role that it is read as:
# a view's owner, or NULL for whoever reads the model.
_READ = """
with recursive read(schema, name, oid, as_role) as (
  select n.nspname::text, c.relname::text, c.oid, null::oid from {relations}
  where (n.nspname::text, c.relname::text) in ({wanted})
  union
  select read.schema, read.name, d.refobjid, case when not exists (
      select from pg_options_to_table(v.reloptions) where case
        when option_name = 'security_invoker' then option_value::boolean end) then v.relowner end
  from read join pg_class v on v.oid = read.oid and v.relkind = 'v'
  join pg_rewrite r on r.ev_class = v.oid
  join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid
    and d.refclassid = 'pg_class'::regclass and d.refobjid <> v.oid)
select read.schema, read.name, format('%s.%s', n.nspname, c.relname),
  c.relrowsecurity and (o.oid is null or not (o.rolsuper or o.rolbypassrls)
    and (c.relforcerowsecurity or not pg_has_role(o.oid, c.relowner, 'usage'))),
  (select min(provider) from pg_seclabel
    where classoid = 'pg_class'::regclass and objoid = c.oid and objsubid > 0),
  case when c.relkind = 'v' then concat_ws(' ', pg_get_viewdef(c.oid), (
    select string_agg(coalesce(pg_get_function_sqlbody(f.oid), f.prosrc), ' ')
    from pg_rewrite r join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid
    join pg_proc f on d.refclassid = 'pg_proc'::regclass and f.oid = d.refobjid
    where r.ev_class = c.oid)) else '' end
from read join ({relations}) on c.oid = read.oid left join pg_roles o on o.oid = read.as_role
order by 1, 2, 3
"""


def require_none(session: Session, sources: Sequence[Relation]) -> None:
    """Refuse row-level security, a column's security label, or a view that asks who reads it."""
    wanted = ", ".join(f"({literals([source.schema, source.name])})" for source in sources)
    faults = []
    for schema, name, read, has_policy, provider, query in session.rows(
        _READ.format(relations=RELATIONS, wanted=wanted)
    ):
        it = subject(f"{schema}.{name}", read)
        if has_policy:
            faults.append(f"{it} has row-level security")
        if provider:
            faults.append(f"{it} has a security label of {provider} on a column")
        if asking := _WHO_READS.search(_QUOTED.sub("", query)) or _OWN_SETTING.search(query):
            faults.append(f"{it} depends on who reads it, through {asking[1].lower()}")
    require_no_faults(faults)
