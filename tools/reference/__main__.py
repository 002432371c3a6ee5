"""Write the generated part of the manual's reference pages. `make reference` runs this.

Each page begins with text that is edited by hand, and all that follows `MARK` is replaced.
"""

import sys
from pathlib import Path

from api_page import api_blocks
from commands_page import command_blocks

ROOT = Path(__file__).parents[2]
MARK = "<!-- `make reference` writes the rest of this page from the source. -->"

folder = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/reference"
for name, blocks in {"commands.md": command_blocks(), "api.md": api_blocks(ROOT / "src")}.items():
    head, found, _ = (folder / name).read_text(encoding="utf-8").partition(MARK)
    if not found:
        sys.exit(f"{name} lacks the line {MARK}")
    text = "\n\n".join([head + MARK, *filter(None, blocks)])
    (folder / name).write_text(f"{text}\n", encoding="utf-8", newline="\n")
