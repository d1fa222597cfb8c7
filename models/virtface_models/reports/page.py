"""Reports as one HTML file that loads nothing and runs no script. A plain `str` is always shown as text."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from markupsafe import Markup

from virtface_models.faces import Pixels
from virtface_models.imaging.crops import crop_url

_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title><style>{style}</style></head>
<body><main><h1>{title}</h1>
{body}
</main></body></html>
""")

_STYLE = Markup("""
:root { color-scheme: light dark; --ink: #1c2330; --soft: #586174; --line: #dfe3ea; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --soft: #a3abba; --line: #343b49; --paper: #161a22; } }
body { margin: 0; background: var(--paper); color: var(--ink); font: 15px/1.5 system-ui, sans-serif; }
main { max-width: 1100px; margin: auto; padding: 24px 20px 60px; }
h1 { font-size: 26px; } h2 { font-size: 19px; margin-top: 36px; }
h1, p, figcaption { overflow-wrap: anywhere; } p { max-width: 85ch; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 14px; border-bottom: 1px solid var(--line); text-align: right; }
th { color: var(--soft); font-weight: 600; } tr > :first-child { text-align: left; padding-left: 0; }
.row { display: grid; gap: 24px; margin: 20px 0;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)); }
.row:has(img) { grid-template-columns: repeat(auto-fill, minmax(236px, 1fr)); }
figure { margin: 0; max-width: 620px; } figcaption { font-weight: 600; }
figure img { width: 112px; height: 112px; margin-right: 4px; border-radius: 4px; }
img ~ figcaption { font-size: 13px; font-weight: 400; color: var(--soft); white-space: pre-line; }
figure svg { width: 100%; height: auto; } svg text { fill: var(--soft) !important; }
""")


def write_page(path: Path, title: str, parts: Iterable[Markup]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    page = _PAGE.format(title=title, style=_STYLE, body=Markup("\n").join(parts))
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def heading(text: str, level: int = 2) -> Markup:
    return Markup("<h{0}>{1}</h{0}>").format(level, text)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    head = Markup().join(Markup("<th>{}</th>").format(cell) for cell in header)
    body = Markup().join(
        Markup("<tr>{}</tr>").format(Markup().join(Markup("<td>{}</td>").format(cell) for cell in cells))
        for cells in rows
    )
    return Markup('<div class="scroll"><table><tr>{}</tr>{}</table></div>').format(head, body)


def side_by_side(figures: Iterable[Markup]) -> Markup:
    """Charts or pictures in as many columns as fit."""
    return Markup('<div class="row">{}</div>').format(Markup().join(figures))


def pictures(crops: Iterable[Pixels | None], caption: str) -> Markup:
    urls = [crop_url(crop) for crop in crops if crop is not None]
    images = Markup().join(map(Markup('<img alt="A face" src="{}">').format, urls))
    return Markup("<figure>{}<figcaption>{}</figcaption></figure>").format(images, caption)
