"""The networks and optimizers of workloads.py in PyTorch.

Where Keras pads a strided convolution on one side, these pad on both: the work is the same, and needs no copy.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from gpu_cases import (
    ADAM_EPSILON,
    EFFICIENTNET_B0_STAGES,
    MOBILENET_V2_STAGES,
    NORM_EPSILON,
    NORM_MOMENTUM,
    RESIDUAL_CNN_BLOCKS,
    RESNET50_EPSILON,
    RESNET50_STAGES,
    WEIGHT_DECAY,
)


class ConvNorm(nn.Module):  # type: ignore[misc]
    def __init__(
        self,
        inputs: int,
        width: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
        epsilon: float = NORM_EPSILON,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, width, size, stride, size // 2, groups=groups, bias=bias)
        self.norm = nn.BatchNorm2d(width, epsilon, 1 - NORM_MOMENTUM)

    def fold(self) -> None:
        """For inference."""
        self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv, self.norm), None

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) if self.norm is None else self.norm(self.conv(x))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, skip: nn.Module | None, *body: nn.Module) -> None:
        super().__init__()
        self.skip, self.body = skip, nn.Sequential(*body)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(x if self.skip is None else self.skip(x))


class SqueezeExcite(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.squeeze, self.excite = nn.Linear(width, squeezed), nn.Linear(squeezed, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(functional.silu(self.squeeze(x.mean((2, 3))))).sigmoid()[:, :, None, None]


class Normalize(nn.Module):  # type: ignore[misc]
    """EfficientNet's rescaling and normalization of the image, as one multiply-add."""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.offset = nn.Buffer(torch.full((3, 1, 1), 1 / 255)), nn.Buffer(torch.zeros(3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.offset, x, self.scale)


class FlattenAsStored(nn.Module):  # type: ignore[misc]
    """It needs no copy in either layout. The order matters only to weights that were trained elsewhere."""

    def forward(self, x: Tensor) -> Tensor:
        return (x.permute(0, 2, 3, 1) if x.stride(1) == 1 else x).flatten(1)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, width: int) -> nn.Module:
            return nn.Sequential(conv(inputs, width), relu(), conv(width, width), relu())

        self.down = nn.ModuleList(block(*widths) for widths in pairwise((3, 16, 32, 64)))
        self.bottom = block(64, 128)
        self.up = nn.ModuleList(
            nn.ModuleList([nn.ConvTranspose2d(2 * width, width, 2, 2), block(2 * width, width)])
            for width in (64, 32, 16)
        )
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for enlarge, block in self.up:
            x = block(torch.cat([enlarge(x), skips.pop()], 1))
        return self.head(x)


class TransformerLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.first_norm = nn.LayerNorm(width, NORM_EPSILON)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.second_norm = nn.LayerNorm(width, NORM_EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            part.transpose(1, 2) for part in self.project(x).unflatten(2, (3, self.heads, -1)).unbind(2)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        x = self.first_norm(x + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.narrow(functional.gelu(self.widen(x))))


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(
        self, vocabulary: int, length: int, width: int, heads: int, depth: int, outputs: int, causal: bool
    ) -> None:
        super().__init__()
        self.embed, self.positions = nn.Embedding(vocabulary, width), nn.Buffer(0.02 * torch.randn(length, width))
        self.layers = nn.Sequential(*(TransformerLayer(width, heads, causal) for _ in range(depth)))
        self.head = nn.Linear(width, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.embed(tokens) + self.positions))


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int, width: int, depth: int, outputs: int, both_ways: bool) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, depth, batch_first=True, bidirectional=both_ways)
        self.head = nn.Linear(2 * width if both_ways else width, outputs)
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias_hh"):  # Keras has one bias where PyTorch has two.
                bias.requires_grad_(False).zero_()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(tokens))[0])


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def conv(inputs: int, width: int) -> nn.Module:
    return nn.Conv2d(inputs, width, 3, padding=1)


def pooled_head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def dense_stack(widths: Sequence[int], activation: Callable[[], nn.Module]) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def small_cnn() -> nn.Module:
    features = [conv(1, 32), relu(), nn.MaxPool2d(2), conv(32, 64), relu(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, FlattenAsStored(), *dense_stack([7 * 7 * 64, 128, 10], relu))


def residual_cnn() -> nn.Module:
    layers, inputs = [conv(3, 16)], 16
    for width, stride in RESIDUAL_CNN_BLOCKS:
        skip = None if stride == 1 else nn.Conv2d(inputs, width, 1, stride)
        layers += [Residual(skip, ConvNorm(inputs, width, 3, stride), relu(), ConvNorm(width, width, 3)), relu()]
        inputs = width
    return nn.Sequential(*layers, *pooled_head(inputs, 10))


def resnet50() -> nn.Module:
    """As Keras has it, with biases, and with the stride in each block's first convolution."""

    def unit(inputs: int, width: int, size: int, stride: int = 1) -> nn.Module:
        return ConvNorm(inputs, width, size, stride, bias=True, epsilon=RESNET50_EPSILON)

    layers, inputs = [unit(3, 64, 7, 2), relu(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, first_stride in RESNET50_STAGES:
        for block in range(blocks):
            stride = first_stride if block == 0 else 1
            skip = unit(inputs, 4 * width, 1, stride) if block == 0 else None
            body = [unit(inputs, width, 1, stride), relu(), unit(width, width, 3), relu(), unit(width, 4 * width, 1)]
            layers += [Residual(skip, *body), relu()]
            inputs = 4 * width
    return nn.Sequential(*layers, *pooled_head(inputs, 1000))


def inverted_residuals(stages: Sequence[Sequence[int]], activation: type, excites: bool) -> nn.Module:
    layers, inputs = [ConvNorm(3, 32, 3, 2), activation(inplace=True)], 32
    for expansion, width, blocks, first_stride, size in stages:
        for block in range(blocks):
            wide, stride = expansion * inputs, first_stride if block == 0 else 1
            body = [ConvNorm(inputs, wide, 1), activation(inplace=True)] if expansion > 1 else []
            body += [ConvNorm(wide, wide, size, stride, groups=wide), activation(inplace=True)]
            if excites:
                body.append(SqueezeExcite(wide, inputs // 4))
            body.append(ConvNorm(wide, width, 1))
            layers += [Residual(None, *body)] if block > 0 else body
            inputs = width
    return nn.Sequential(*layers, ConvNorm(inputs, 1280, 1), activation(inplace=True), *pooled_head(1280, 1000))


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "infer_mlp": lambda: dense_stack([32, 64, 64, 64, 4], nn.Tanh),
    "infer_small_cnn": small_cnn,
    "infer_mobilenet_v2": lambda: inverted_residuals(MOBILENET_V2_STAGES, nn.ReLU6, False),
    "infer_efficientnet_b0": lambda: nn.Sequential(
        Normalize(), *inverted_residuals(EFFICIENTNET_B0_STAGES, nn.SiLU, True)
    ),
    "infer_resnet50": resnet50,
    "infer_unet": UNet,
    "infer_encoder": lambda: Transformer(30000, 128, 384, 12, 6, 2, causal=False),
    "infer_bilstm": lambda: Recurrent(20000, 128, 1, 17, both_ways=True),
    "train_mlp": lambda: dense_stack([784, 256, 128, 10], relu),
    "train_small_cnn": small_cnn,
    "train_residual_cnn": residual_cnn,
    "train_lstm": lambda: Recurrent(2000, 200, 2, 2000, both_ways=False),
    "train_transformer": lambda: Transformer(1000, 64, 128, 4, 4, 1000, causal=True),
}


def updater(name: str, weights: list[Tensor], capturable: bool) -> Callable[[Tensor], None]:
    """Gives a function that takes a step down a loss. It never waits for the card, so a CUDA Graph can hold it."""
    adam = {"eps": ADAM_EPSILON, "fused": True, "capturable": capturable}
    match name:
        case "train_residual_cnn":
            optimizer = torch.optim.SGD(weights, 0.01, momentum=0.9, fused=True)
        case "train_lstm":
            optimizer = torch.optim.SGD(weights, 1.0, fused=True)
        case "train_transformer":
            optimizer = torch.optim.AdamW(weights, 1e-4, weight_decay=WEIGHT_DECAY, **adam)
        case _:
            optimizer = torch.optim.Adam(weights, 1e-3, **adam)

    def update(loss: Tensor) -> None:
        loss.backward()
        if name == "train_lstm":
            nn.utils.clip_grad_norm_(weights, 5.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return update
