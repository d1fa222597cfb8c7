"""Fits the net that reads a crop's defects. Run tools.fit_pair_curves after it."""

import argparse
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from tools.defect_examples import UNASKED, Example, as_seen, example
from tools.lfw import fitting_animals, fitting_faces, fitting_strangers
from tools.spectrum import BANDS, CELLS, COLUMNS, DIRECTIONS, ROWS, WINDOW
from virtface_models import FaceEngine
from virtface_models.detectors.detector import Detector
from virtface_models.detectors.select import load_detector
from virtface_models.packs.catalog import BUNDLED, detector_file
from virtface_models.pipeline.assess import WEIGHTS, Reading

SIDE = 56
_EPOCHS, _BATCH, _LEVELS = 14, 128, 5
_SUNGLASSES = set(Path(__file__).with_name("sunglasses.txt").read_text().partition("\n")[2].split())
# Some photos of pets show their owners, of whom the detector is surer.
_SUREST_ANIMAL = 0.9


class Features(nn.Module):
    """One grey crop to the picture at half size and its energy in each band. It is faster inside the graph."""

    def __init__(self) -> None:
        super().__init__()
        waves = np.fft.fft(np.diag(WINDOW))
        self.across = torch.tensor(np.hstack([waves.real[:, :33], waves.imag[:, :33]]), dtype=torch.float32)
        self.down = torch.tensor(np.vstack([waves.real.T, waves.imag.T]), dtype=torch.float32)
        self.cells = torch.tensor(CELLS[:, None] == np.arange(BANDS * DIRECTIONS), dtype=torch.float32)

    def forward(self, crop: Tensor) -> Tensor:
        grey = crop.float()
        inner = grey[0, ROWS, COLUMNS]
        mean = inner.mean()
        inner = inner - mean
        contrast = (inner * inner).mean().sqrt() + 1
        picture = (((functional.avg_pool2d(grey[None], 2) + 0.5).floor() - mean) / contrast).clamp(-4, 4)
        parts = self.down @ (inner @ self.across)
        real, imaginary = parts[:64, :33] - parts[64:, 33:], parts[:64, 33:] + parts[64:, :33]
        energies = (real * real + imaginary * imaginary).reshape(1, -1) @ self.cells / (contrast * contrast)
        return torch.cat([picture.reshape(1, -1), (energies + 1e-2).log()], 1)


class DefectsNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, kernel in ((1, 16, 4), (16, 16, 3), (16, 32, 3), (32, 48, 3)):
            layers += [nn.Conv2d(before, after, kernel, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.picture = nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * 16, 64), nn.BatchNorm1d(64), nn.ReLU())
        self.bands = nn.Sequential(nn.BatchNorm1d(BANDS * DIRECTIONS), nn.Linear(BANDS * DIRECTIONS, 64), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, len(Reading._fields)))

    def forward(self, rows: Tensor) -> Tensor:
        picture = rows[:, : SIDE**2].reshape(-1, 1, SIDE, SIDE)
        odds = self.head(torch.cat([self.picture(picture), self.bands(rows[:, SIDE**2 :])], 1))
        return odds if self.training else torch.cat([odds[:, :_LEVELS].sigmoid(), odds[:, _LEVELS:]], 1)


def of_people(
    faces: Iterable[tuple[Path, Sequence[complex]]], each: int, detector: Detector, random: Generator, *, sharp: bool
) -> Iterator[Example]:
    """Photos that are not known to be `sharp` teach nothing about blur and noise."""
    for path, landmarks in faces:
        photo, sunglasses = Image.open(path).convert("RGB"), path.stem in _SUNGLASSES
        # Side views and real sunglasses are rare, so they count several times.
        spacing = abs(landmarks[1] - landmarks[0]) / abs(sum(landmarks[3:]) - sum(landmarks[:2]))
        for _ in range(each * (4 if sunglasses or spacing < 0.25 else 2 if spacing < 0.4 else 1)):
            grey, target = example(photo, landmarks, random, sunglasses=sunglasses)
            yield grey, target if sharp else target._replace(blur=np.nan, noise=np.nan)
        if spacing > 0.3:
            narrow, half = random.random() < 0.6, random.uniform(0.44, 0.58)
            photo = photo.resize((round(250 * half), 250) if narrow else (250, round(250 * half)))
            for face in detector(photo):
                if abs(face.center - complex(*photo.size) / 2) < 20:
                    target = UNASKED._replace(no_face=0, narrow=narrow, flat=not narrow)
                    yield from ((as_seen(photo, face.landmarks, random), target) for _ in range(2))


def of_animals(paths: Iterable[Path], detector: Detector, random: Generator) -> Iterator[Example]:
    for path in paths:
        photo = Image.open(path).convert("RGB")
        photo.thumbnail((320, 320))
        views = [photo, *(photo.reduce(2).rotate(degrees) for degrees in (-25, 0, 25, 90, 180))]
        seen = [(view, face) for view in views for face in detector(view) if face.size > 24]
        if all(face.confidence < _SUREST_ANIMAL for _, face in seen):
            for view, face in seen:
                for _ in range(8 if face.confidence > 0.75 else 2):
                    yield as_seen(view, face.landmarks, random), UNASKED._replace(no_face=1)


def as_rows(examples: Iterable[Example]) -> tuple[Tensor, Tensor]:
    features = Features()
    pairs = [(features(torch.tensor(np.asarray(grey))[None])[0].half(), target) for grey, target in examples]
    return torch.stack([row for row, _ in pairs]), torch.tensor([target for _, target in pairs], dtype=torch.float32)


def fit(rows: Tensor, targets: Tensor) -> DefectsNet:
    torch.manual_seed(0)
    net, steps = DefectsNet().to(memory_format=torch.channels_last), len(rows) // _BATCH
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=_EPOCHS * steps, pct_start=0.15)
    weights = torch.tensor([4, 4, 1, 1, 1, 1, 1, 1, 1]) * ~targets.isnan()
    for epoch in range(_EPOCHS):
        for batch in torch.randperm(len(rows))[: steps * _BATCH].view(steps, _BATCH):
            odds = net(_moved(rows[batch].float()))
            loss = functional.binary_cross_entropy_with_logits(odds, targets[batch].nan_to_num(), weights[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"Epoch {epoch + 1}: loss {loss.item():.4f}", flush=True)
    return net.eval()


def _moved(rows: Tensor) -> Tensor:
    """Shifted by a pixel, and mirrored half of the time."""
    picture, bands = rows[:, : SIDE**2].view(-1, SIDE, SIDE), rows[:, SIDE**2 :].view(-1, BANDS, DIRECTIONS)
    left, top, mirrored = torch.randint(3, ()), torch.randint(3, ()), torch.randint(2, ())
    picture = functional.pad(picture, (1, 1, 1, 1), "replicate")[:, top : top + SIDE, left : left + SIDE]
    if mirrored:
        picture, bands = picture.flip(2), bands.flip(2).roll(1, 2)
    return torch.cat([picture.flatten(1), bands.flatten(1)], 1)


def export(net: DefectsNet) -> bytes:
    file, sample = io.BytesIO(), torch.zeros(1, 112, 112, dtype=torch.uint8)
    torch.onnx.export(
        nn.Sequential(Features(), net).eval(),
        (sample,),
        file,
        input_names=["grey"],
        output_names=["reading"],
        dynamo=False,
    )
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path, help="Folder of LFW's <person>/<photo>.")
    parser.add_argument("strangers", type=Path, help="Folder with fairface/<number>.webp and synthetic/.")
    parser.add_argument("animals", type=Path, help="Folder with cat/cat.<number>.jpg and dog/dog.<number>.jpg.")
    folders, random = parser.parse_args(), np.random.default_rng(0)
    # Only the engine's landmarks are used, so nothing is learnt from its embedder.
    engine, detector = FaceEngine(BUNDLED), load_detector(detector_file())
    press, everyday = (
        [(path, [complex(*point) for point in face.landmarks]) for path, face in found]
        for found in (fitting_faces(folders.lfw, engine), fitting_strangers(folders.strangers, engine))
    )
    examples = chain(
        of_people(press, 8, detector, random, sharp=True),
        of_people(everyday, 14, detector, random, sharp=False),
        of_animals(fitting_animals(folders.animals), detector, random),
    )
    WEIGHTS.write_bytes(export(fit(*as_rows(examples))))


if __name__ == "__main__":
    main()
