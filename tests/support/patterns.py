"""Seeded RE2 patterns, and texts to try them on."""

from dataraft_dbt.sql.standard import literal

ATOMS = (
    r"a b k K é 😀 1 - \. \n . \d \D \w \W \s \S \pL \p{Greek} \P{Lu} [ab] [^a] []a] [a-] [^\d\s] "
    r"[[:alpha:]] [[:^upper:]_] [é-ü] \x41 \x{e9} \101 \Qa.\E ^ $ \A \z \b a{,2} \\ ' [^\s\S]"
)
REPEATS = ["", "", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,}", "{0}"]
OPENERS = ["(", "(?:", "(?i:", "(?s:", "(?m:", "(?-i:", "(?U:", "((?i)"]
LETTERS = "aaabbkK\u212aAéÉ😀1٣-. \n\r\x0b_]λ\\'"


def random_pattern(pick, atoms, depth=2):
    def item():
        if depth and pick.random() < 0.3:
            return pick.choice(OPENERS) + random_pattern(pick, atoms, depth - 1) + ")"
        return pick.choice(atoms)

    def branch():
        return "".join(item() + pick.choice(REPEATS) for _ in range(pick.randint(1, 3)))

    return "|".join(branch() for _ in range(pick.choice([1, 1, 2])))


def texts(values):
    return f"(select * from (values {', '.join(f'({literal(v)})' for v in values)}) as v(s))"


def random_texts(pick, letters, longest):
    return texts("".join(pick.choices(letters, k=pick.randint(0, longest))) for _ in range(80))
