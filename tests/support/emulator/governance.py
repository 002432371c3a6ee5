"""Snowflake's policies and tags, and which of them its functions show to a role."""

import re

from strictness import NAME, TEXT, text_of

DONE = [{"status": "Statement executed successfully."}]


class Governance:
    """A part of `Account`. An object's `policies` and `tags` are by column, with "" for its own."""

    def _governance_handlers(self):
        altering = rf"alter (?:table|view) ({NAME})(?: modify column ({NAME}))?"
        return [
            (r"select ((?:date_part\(epoch_millisecond, [\w()]+, )?get_ddl.*)", self._ddl),
            (rf"{altering} (?:add|set) (\w[\w ]* policy) .*", self._policy),
            (rf"{altering} set tag ({NAME}) = {TEXT}", self._tag),
            (rf"alter view ({NAME}) set secure", self._secure),
            (rf"describe table ({NAME})", self._describe),
        ]

    def _policy(self, session, name, column, kind):
        one = self._find(session, self._key(session, name))
        one.policies[self._column(session, column)] = kind.upper()
        return DONE

    def _tag(self, session, name, column, tag):
        one = self._find(session, self._key(session, name))
        one.tags.setdefault(self._column(session, column), set()).add(self._key(session, tag))
        return DONE

    def _column(self, session, name):
        return self._key(session, name, 1)[0] if name else ""

    def _secure(self, session, name):
        self._find(session, self._key(session, name), "view").is_secure = True
        return DONE

    def _describe(self, session, name):
        self._find(session, key := self._key(session, name))
        return [{"name": column, "type": kind} for column, kind in self._types(key).items()]

    def _ddl(self, session, calls):
        names = map(text_of, re.findall(rf"get_ddl\('table', ({TEXT})\)", calls))
        found = [self._find(session, self._key(session, name)) for name in names]
        answer = {"now": self._moment(found)} if calls.startswith("date_part") else {}
        return [answer | {f"ddl {n}": _definition(one) for n, one in enumerate(found)}]


def _definition(one):
    """As a role sees it that has no privilege on the policies and the tags."""

    def clauses(column):
        policy = f" WITH {one.policies[column]} #unknown_policy" if column in one.policies else ""
        return policy + (" WITH TAG (UNKNOWN_TAG='#UNKNOWN_VALUE')" if column in one.tags else "")

    def listed(column):
        plain = re.fullmatch("[A-Z_]+", column)
        name = column if plain else '"{}"'.format(column.replace('"', '""'))
        return name + ("" if one.query else " NUMBER(38,0)") + clauses(column)

    columns = ",\n\t".join(map(listed, one.columns))
    if one.query:
        kind, query = "secure view" if one.is_secure else "view", one.query.sql("snowflake")
        return f"create or replace {kind} V(\n\t{columns}\n){clauses('')} as {query};"
    return f"create or replace {one.kind.upper()} T (\n\t{columns}{one.text}\n){clauses('')};"
