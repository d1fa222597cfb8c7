"""Reports as one HTML file that loads nothing and runs no script. A plain `str` is always shown as text."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

from markupsafe import Markup, escape

from virtface_models.faces import Pixels
from virtface_models.imaging.crops import crop_url


def write_page(path: Path, title: str, parts: Iterable[Markup]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    page = template.substitute(title=escape(title), body=Markup("\n").join(parts))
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
