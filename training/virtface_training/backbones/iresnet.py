"""The residual network of ArcFace (Deng et al., 2019). Parameters are named as `arcface_torch` saves them."""

from torch import Tensor, nn

from virtface_training.backbones.prelu import PReLU
from virtface_training.recipes.settings import BackboneSpec

DEPTHS: dict[str, tuple[int, ...]] = {
    "iresnet18": (2, 2, 2, 2),
    "iresnet34": (3, 4, 6, 3),
    "iresnet50": (3, 4, 14, 3),
    "iresnet100": (3, 13, 30, 3),
}


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.prelu = PReLU(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(width)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        total: Tensor = self.bn3(self.conv2(hidden)) + self.downsample(x)
        return total


class IResNet(nn.Sequential):
    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.prelu = PReLU(64)
        for stage, depth in enumerate(DEPTHS[spec.name], 1):
            width = 32 << stage
            blocks = _Block(max(width // 2, 64), width, 2), *(_Block(width, width, 1) for _ in range(depth - 1))
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))
        self.bn2 = nn.BatchNorm2d(512)
        self.flatten = nn.Flatten()
        self.dropout = nn.Dropout(spec.dropout)
        self.fc = nn.Linear(512 * ((spec.size + 15) // 16) ** 2, spec.dimension)
        self.features = nn.BatchNorm1d(spec.dimension)
