r"""A Markdown extension for the site: in a table, `\|` inside code is a pipe, as on GitHub."""

from xml.etree.ElementTree import Element

from markdown import Extension, Markdown
from markdown.treeprocessors import Treeprocessor


class _Unescape(Treeprocessor):
    def run(self, root: Element) -> None:
        for code in root.iterfind(".//table//code"):
            code.text = code.text.replace(r"\|", "|")


class TablePipes(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.treeprocessors.register(_Unescape(md), "table_pipes", 15)  # after inline code, at 20
