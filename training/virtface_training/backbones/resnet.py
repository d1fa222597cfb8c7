"""torchvision's ResNets, with the output layers that faces need."""

from torch import nn

NAMES = ("resnet18", "resnet34", "resnet50", "resnet101")


def torchvision_resnet(name: str, *, size: int, dimension: int, dropout: float) -> nn.Module:
    from torchvision.models import get_model

    net: nn.Module = get_model(name, weights=None, zero_init_residual=True)
    channels = net.get_parameter("fc.weight").shape[1]
    # In an aligned crop each place has its own meaning, which average pooling would throw away.
    net.avgpool = nn.BatchNorm2d(channels)
    net.fc = nn.Sequential(
        nn.Dropout(dropout),
        nn.Linear(channels * ((size + 31) // 32) ** 2, dimension, bias=False),
        nn.BatchNorm1d(dimension),
    )
    return net
