"""The comment on a pull request, as a Markdown parser reads it."""

import random

from markdown_it import MarkdownIt

import dataraft_dbt as dr


def test_the_comment_is_bounded_and_users_text_stays_text():
    chance = random.Random(1)
    pieces = ["`", "```", "~~~", "|", "\\", "\n", "\r", " ", "<img src=x>", "@all", "[a](b)", "語"]

    def text(most):
        return "".join(chance.choices(pieces, k=chance.randint(1, most))) + "@all"

    for assets, most in [(3, 6)] * 40 + [(70, 400)]:
        found = {}
        for number in range(assets):
            sample = dr.Sample(check=text(most), columns=(text(most),), rows=((text(most),),))
            found[number] = dr.AssetPreview(
                asset=text(most),
                verdict="refused",
                refusals=tuple(dr.Refusal("x", text(most)) for _ in range(min(most, 20))),
                exposures=(text(most),),
                samples=(sample,),
            )
        comment = dr.Preview(against=text(most), assets=found, notes=(text(most),)).to_markdown()
        blocks = MarkdownIt("commonmark").enable("table").parse(comment)
        spans = [span for block in blocks for span in block.children or ()]
        prose = "".join(span.content for span in spans if span.type != "code_inline")
        assert not set(prose) & set("@<[`|\\語")
        assert not {t.type for t in blocks + spans} & {"html_block", "html_inline", "link_open"}
        assert sum(block.type == "td_open" for block in blocks) == 7 * min(assets, 50)
        assert len(comment.encode()) <= 60_000
        assert ("Assets left out" in comment) == (assets == 70)
