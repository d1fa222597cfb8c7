"""Random changes to whole batches, on the batch's own device. Images are N × 3 × H × W, from -1 to 1."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from virtface_training.recipes.settings import AugmentSpec, CameraSpec


def as_images(crops: Tensor) -> Tensor:
    """From N × H × W × RGB bytes to what every backbone takes."""
    return crops.permute(0, 3, 1, 2).float().sub_(127.5).div_(127.5)


def move(images: Tensor, spec: AugmentSpec) -> Tensor:
    """Mirror, turn, zoom and shift."""
    turn, zoom, right, down, mirror = torch.rand(5, len(images), device=images.device) * 2 - 1
    angle, zoom = turn * math.radians(spec.turn), 1 + zoom * spec.zoom
    cos, sin, side = angle.cos() * zoom, angle.sin() * zoom, 1 - 2 * (mirror < 0).float()
    matrices = torch.stack([cos * side, -sin, 2 * spec.shift * right, sin * side, cos, 2 * spec.shift * down], 1)
    # As affine_grid gives it, but in one matrix product, which is faster on a CPU.
    count, _, height, width = images.shape
    still = functional.affine_grid(torch.eye(3, device=images.device)[None, :2], [1, 1, height, width], False)
    points = functional.pad(still.view(-1, 2), (0, 1), value=1)
    grid = (matrices.view(-1, 3) @ points.T).view(count, 2, height, width).permute(0, 2, 3, 1).contiguous()
    return functional.grid_sample(images.contiguous(), grid, padding_mode="border", align_corners=False)


def distort(images: Tensor, spec: AugmentSpec) -> Tensor:
    """Change the colours, blur, and erase a patch."""

    def factor(spread: float, channels: int = 1) -> Tensor:
        return 1 + spread * (torch.rand(len(images), channels, 1, 1, device=images.device) * 2 - 1)

    saturation = factor(spec.colour) * ~_chance(images, spec.grey)
    light = (images * saturation).add_(_grey(images) * (1 - saturation) + 1)
    mean, contrast = light.mean((1, 2, 3), keepdim=True), factor(spec.colour)
    gain = factor(spec.colour) * factor(spec.colour / 4, channels=3)
    images = light.mul_(contrast * gain).add_(mean * (1 - contrast) * gain - 1).clamp_(-1, 1)

    # A batch comes in random order, so its first images are a random choice.
    if count := round(len(images) * spec.blur):
        size = images.shape[-1]
        images[:count] = _resize(_resize(images[:count], size // 2), size)
    return images.masked_fill_(_patch(images) & _chance(images, spec.erase), 0)


def through_camera(images: Tensor, spec: CameraSpec) -> Tensor:
    """What a poor camera would deliver of each face, enlarged again."""
    small = _resize(_grey(images) if spec.grey else images, spec.size) * 127.5 + 127.5
    small = (small + spec.noise * torch.randn_like(small)).round().clamp(0, 255)
    return _resize(small / 127.5 - 1, images.shape[-1]).expand_as(images)


def partly_through_camera(images: Tensor, spec: CameraSpec) -> Tensor:
    return torch.where(_chance(images, spec.share), through_camera(images, spec), images)


def _chance(images: Tensor, share: float) -> Tensor:
    return torch.rand(len(images), 1, 1, 1, device=images.device) < share


def _grey(images: Tensor) -> Tensor:
    red, green, blue = torch.split(images, 1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _resize(images: Tensor, size: int) -> Tensor:
    resized: Tensor = functional.interpolate(images, (size, size), mode="bilinear", antialias=size < images.shape[-1])
    return resized


def _patch(images: Tensor) -> Tensor:
    """A rectangle for each image, with sides of 15% to 45% of it."""
    centre, side = torch.rand(2, 2, len(images), 1, device=images.device).unbind()
    places = torch.linspace(0, 1, images.shape[-1], device=images.device)
    rows, columns = ((places - centre).abs() < 0.075 + 0.15 * side).unbind()
    return rows[:, None, :, None] & columns[:, None, None, :]
