"""Photos for the console's tests, from the faces that installed packages carry."""

from importlib.metadata import distribution

from PIL import Image, ImageOps

STRANGER = distribution("matplotlib").locate_file("matplotlib/mpl-data/sample_data/grace_hopper.jpg")


def group_photo(samples, path):
    """From the left: the first two people of the samples, and a stranger."""
    canvas = Image.new("RGB", (780, 300), "#444")
    for n, source in enumerate((samples / "s1/1.png", samples / "s2/1.png")):
        canvas.paste(ImageOps.scale(Image.open(source), 1.5), (50 + 240 * n, 60))
    canvas.paste(Image.open(STRANGER).resize((256, 300)), (524, 0))
    canvas.save(path)
    return path


def wall(path):
    Image.new("RGB", (200, 200), "grey").save(path)
    return path
