"""Bars of seconds, as one SVG file."""

from html import escape

_ROW, _LABELS, _BARS = 24, 250, 420


def bar_chart(title, seconds):
    longest, height = max(seconds.values()), _ROW * (len(seconds) + 2)
    shapes = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>']
    for row, (name, value) in enumerate(sorted(seconds.items(), key=lambda item: item[1])):
        top, width = _ROW * (row + 1.5), _BARS * value / longest
        colour = "#1f6fb2" if name.startswith("dataraft") else "#a9b1b9"
        shapes += [
            f'<text x="{_LABELS - 8}" y="{top + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{width:.0f}" height="17" fill="{colour}"/>',
            f'<text x="{_LABELS + width + 6:.0f}" y="{top + 13}">{value:.2f} s</text>',
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LABELS + _BARS + 70}" height="{height}" '
        f'font-family="sans-serif" font-size="13" role="img"><title>{escape(title)}</title>\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
