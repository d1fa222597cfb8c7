"""What a release's manual promises: the names that it uses, and its examples."""

import re

from markdown_it import MarkdownIt

from tests.released.offer import NEEDS

NAMES = re.compile(r"(?:(?<=[.?])|(?<=allows )|(?<=metric )|(?<=VIRTFACE_))[A-Za-z_]\w*|--[\w-]+")
"""In a fact: fields, options, choices, metrics, variables and flags."""
BY_RULE = re.compile(r"^--no-|_(b|bucket|count|sum)$")
"""The manual gives these by a rule: a switch's opposite, an option for the second photo, a histogram's series."""


def pages(checkout):
    return {path.name: path.read_text("utf-8") for path in [checkout / "README.md", *checkout.glob("docs/*.md")]}


def documented(facts, checkout):
    """The facts in which every name is one that the manual uses. A demand is no promise, and always stays."""
    words = {_plain(word) for word in re.findall(r"[\w-]+", " ".join(pages(checkout).values()))}

    def is_used(name):
        return _plain(name) in words or _plain(BY_RULE.sub("", name)) in words

    return [fact for fact in facts if NEEDS in fact or all(map(is_used, NAMES.findall(fact)))]


def _plain(name):
    """A flag and its variable are one name."""
    return name.lower().replace("-", "_").strip("_")


def write_examples(checkout, folder):
    """Each page that has `sh` or `python` blocks, with nothing but those."""
    folder.mkdir()
    for name, text in pages(checkout).items():
        fences = [one for one in MarkdownIt().parse(text) if one.type == "fence" and one.info in ("sh", "python")]
        if fences:
            (folder / name).write_text("\n".join(f"```{one.info}\n{one.content}```\n" for one in fences), "utf-8")
