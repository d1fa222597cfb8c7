"""A 3×3 convolution that trains over twice as fast on small maps, on a CPU in float32.

It treats the whole map as one Winograd tile (Lavin and Gray, 2016): a map of side `s` takes `(s + 2)²` products for
each pair of channels in place of `9 s²`. The weights and the exported graph are a plain convolution's.
"""

import numpy as np
import torch
from torch import Tensor, nn

_WIDEST = 8  # rounding errors double with each further pixel; here they are a few parts in 100,000
_FEWEST_CHANNELS = 64  # with fewer, the transforms cost what the products save


def _transforms(side: int) -> tuple[Tensor, ...]:
    """Of a flattened kernel, map and product. Points spread round a half circle keep them well conditioned."""
    angles = np.pi * np.arange(side + 2)[:, None] / (side + 2)
    kernel, padded, output = (
        np.cos(angles) ** np.arange(n) * np.sin(angles) ** np.arange(n)[::-1] for n in (3, side + 2, side)
    )
    along_one_axis = kernel, np.linalg.inv(padded).T[:, 1:-1], output.T
    return tuple(torch.from_numpy(np.kron(matrix, matrix)).float() for matrix in along_one_axis)


_TRANSFORMS = {side: _transforms(side) for side in range(2, _WIDEST + 1)}


class WinogradConv(nn.Conv2d):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        in_float32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        pays = height == width and width in _TRANSFORMS and channels >= _FEWEST_CHANNELS
        if not (self.training and in_float32 and pays):
            return super().forward(x)
        of_kernel, of_map, of_product = _TRANSFORMS[width]
        kernels = (of_kernel @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, channels, channels)
        maps = torch.bmm(of_map.expand(count, -1, -1), x.permute(0, 2, 3, 1).flatten(1, 2))
        products = torch.bmm(maps.transpose(0, 1), kernels).transpose(0, 1)
        y = torch.bmm(of_product.expand(count, -1, -1), products)
        return y.view(count, height, width, channels).permute(0, 3, 1, 2)
