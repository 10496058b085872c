"""Runs a model's steps in PyTorch: eagerly, or through torch.compile with the whole step in a CUDA Graph."""

import gc
from collections.abc import Callable

import numpy as np
import torch
import torch._dynamo  # Optimizers and torch.compile would import it later, on the clock.
from torch import Tensor, nn
from torch.nn import functional

from gpu_cases import MODELS, WARM_UP_STEPS, Inputs, Settings, Step, trains
from gpu_torch_models import NETWORKS, ConvNorm, Recurrent, updater


class Graphed:
    """Runs a function as it is at first, and from then on replays it as one CUDA Graph."""

    def __init__(self, compute: Callable[[], Tensor]) -> None:
        self.compute, self.calls = compute, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> Tensor:
        self.calls += 1
        if self.calls < WARM_UP_STEPS:
            # Compiling, tuning and the optimizer's state must all come before the capture, on its stream.
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                self.result = self.compute()
            torch.cuda.synchronize()
            return self.result
        if self.calls == WARM_UP_STEPS:
            gc.collect()  # Freeing an earlier graph during the capture would spoil it.
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.result = self.compute()
        self.graph.replay()
        return self.result


class TorchPeer:
    def __init__(self, name: str, settings: Settings, compiled: bool) -> None:
        self.name, self.settings, self.compiled = name, settings, compiled
        self.dtype = getattr(torch, settings.precision)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings.tf32
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(0)
        if compiled:
            from torch._inductor import compile_fx  # noqa: F401  As for Dynamo.

            torch.compiler.reset()
        self.network = NETWORKS[name]().train(trains(name))
        self.parameters: int = sum(weight.numel() for weight in self.network.parameters() if weight.requires_grad)
        if not trains(name):
            self.freeze()

    def freeze(self) -> None:
        """Does once what depends only on the weights, as Runnel does."""
        for layer in list(self.network.modules()):
            if isinstance(layer, ConvNorm):
                layer.fold()
        for layer in self.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                layer.to(self.dtype)

    def predict(self, x: Tensor) -> Tensor:
        """Images are random, so reading their bytes in PyTorch's layout spares it a transposition on either side."""
        if x.dim() < 4:
            return self.network(x)
        x = x.permute(0, 3, 1, 2)
        y = self.network(x if self.settings.channels_last else x.permute(0, 2, 3, 1).view(x.shape))
        if y.dim() < 4:
            return y
        y_last = y.permute(0, 2, 3, 1)
        return y_last if self.settings.channels_last else y.reshape(y_last.shape)

    def answer(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        y = self.predict(x)
        if labels is None:
            return y.float()
        if y.shape[1:] != MODELS[self.name].output_shape:
            raise ValueError(f"the logits have shape {tuple(y.shape)}, which is not that of the Keras model")
        return functional.cross_entropy(y.flatten(0, -2), labels.flatten().long())

    def start(self, example: Inputs) -> Step:
        on_gpu, training = self.settings.on_gpu, trains(self.name)
        device = "cuda" if on_gpu else "cpu"
        self.network.to(device)
        if self.settings.channels_last:
            self.network.to(memory_format=torch.channels_last)
        # Inputs go through pinned memory, as Runnel's do. CUDA's own copy from ordinary memory is slower.
        staged = [torch.empty_like(torch.from_numpy(value), pin_memory=on_gpu) for value in example]
        buffers = [torch.empty(value.shape, dtype=value.dtype, device=device) for value in staged]
        weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        update = updater(self.name, weights, capturable=self.compiled and on_gpu) if training else None
        answer = self.answer
        if self.compiled:
            # Dynamo leaves nn.LSTM to cuDNN, between two graphs. The CUDA Graph still holds all of it.
            answer = torch.compile(answer, dynamic=False, fullgraph=not isinstance(self.network, Recurrent))

        def forward() -> Tensor:
            if self.dtype == torch.float32:
                return answer(*buffers)
            with torch.autocast(device, self.dtype, cache_enabled=False):  # A capture cannot use the cache.
                return answer(*buffers)

        def compute() -> Tensor:
            if not update:
                with torch.inference_mode():
                    return forward()
            loss = forward()
            update(loss)
            return loss.detach()

        run = Graphed(compute) if self.compiled and on_gpu else compute
        stream = torch.cuda.current_stream() if on_gpu else None

        def step(inputs: Inputs) -> np.ndarray:
            for buffer, pinned, value in zip(buffers, staged, inputs, strict=True):
                buffer.copy_(pinned.copy_(torch.from_numpy(value)), non_blocking=True)
            result = run().to("cpu", non_blocking=True)  # This lands in pinned memory.
            if stream is not None:
                stream.synchronize()
            return np.asarray(result.numpy())

        return step
