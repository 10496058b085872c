"""The models of three examples in PyTorch, with Keras's initial values. training.py runs this."""

# mypy: allow-subclassing-any

import torch
from torch import Tensor, nn
from torch.nn import functional

from training_data import LEARNING_RATES, LENGTH, Job, announce_epoch, announce_start, job_from_command_line

WIDTH, HEADS, DROPPED = 128, 4, 0.1  # The transformer's.
NORM_EPSILON, ADAM_EPSILON, EMBEDDING_RANGE = 1e-3, 1e-7, 0.05  # Keras's defaults.


class FashionMnist(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        # Pooling before the ReLU gives the same numbers, with a quarter of the ReLU's work.
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
            *(nn.Flatten(), nn.Linear(7 * 7 * 64, 128), nn.ReLU(inplace=True)),
        )
        self.head = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x.view(-1, 1, 28, 28) / 255))


class CharRnn(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes, 64)
        self.lstm = nn.LSTM(64, 256, batch_first=True)
        self.head = nn.Linear(256, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(x))[0])


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH, NORM_EPSILON), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(DROPPED))
        self.feed_forward = nn.Sequential(
            *(nn.LayerNorm(WIDTH, NORM_EPSILON), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU()),
            *(nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(DROPPED)),
        )

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.project(x).view(-1, LENGTH, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.Sequential(
            nn.Dropout(DROPPED), Block(), Block(), nn.LayerNorm(WIDTH, NORM_EPSILON), nn.Linear(WIDTH, classes)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.embedding(x) + self.positions.weight)


NETWORKS: dict[str, type[nn.Module]] = {"fashion_mnist": FashionMnist, "char_rnn": CharRnn, "transformer": Transformer}


def initialize(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Conv2d):
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)
    elif isinstance(module, FashionMnist):  # It is visited after its layers.
        for kernel in (weight for weight in module.layers.parameters() if weight.ndim > 1):
            nn.init.kaiming_normal_(kernel)
    elif isinstance(module, nn.Embedding):
        nn.init.uniform_(module.weight, -EMBEDDING_RANGE, EMBEDDING_RANGE)
    elif isinstance(module, nn.LSTM):
        nn.init.xavier_uniform_(module.weight_ih_l0)
        nn.init.orthogonal_(module.weight_hh_l0)
        nn.init.zeros_(module.bias_ih_l0)
        nn.init.ones_(module.bias_ih_l0[module.hidden_size : 2 * module.hidden_size])  # The forget gate's.
        nn.init.zeros_(module.bias_hh_l0).requires_grad_(False)  # The others have only one bias.


def train(job: Job) -> None:
    torch.manual_seed(1)
    torch.set_flush_denormal(True)  # As TensorFlow and Runnel do.
    network = NETWORKS[job.model](job.examples.classes).apply(initialize)
    if "channels_last" in job.settings:
        network.to(memory_format=torch.channels_last)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    rate = LEARNING_RATES[job.model]
    optimizer = torch.optim.Adam(trained, rate, eps=ADAM_EPSILON, fused="fused" in job.settings)
    forward = torch.compile(network, dynamic=False) if "compile" in job.settings else network
    inputs, targets = torch.tensor(job.examples.inputs), torch.tensor(job.examples.targets).long()

    announce_start(sum(parameter.numel() for parameter in trained))
    for epoch in range(job.epochs):
        total, right = 0.0, 0
        # Indexing whole batches is much faster than a DataLoader.
        batches = torch.randperm(len(inputs)).split(job.batch_size)[: job.steps_per_epoch]
        for step, rows in enumerate(batches, epoch * job.steps_per_epoch):
            logits, labels = forward(inputs[rows]).flatten(0, -2), targets[rows].flatten()
            loss = functional.cross_entropy(logits, labels)
            if job.classifies_images:
                right += int((logits.argmax(1) == labels).sum())
                optimizer.param_groups[0]["lr"] = rate * job.rate_factor(step, min)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        announce_epoch(epoch, total / job.steps_per_epoch)


if __name__ == "__main__":
    train(job_from_command_line())
