"""A small GPT for the programs in this folder."""

import torch
from torch import nn
from torch.nn import functional


class TinyGPT(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, width)
        self.positions = nn.Embedding(seq_len, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """The loss summed over the targets, leaving out those that are -100."""
        hidden = self.tokens(x) + self.positions.weight[: x.shape[1]]
        causal = nn.Transformer.generate_square_subsequent_mask(x.shape[1], device=x.device)
        for block in self.blocks:
            hidden = block(hidden, causal, is_causal=True)
        logits = self.norm(hidden) @ self.tokens.weight.T
        return functional.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum")


def learn(model: nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor) -> float:
    loss = model(x, y) / y.numel()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def report(step: int, rank: int, loss: float, x: torch.Tensor) -> None:
    """In one write, so that the lines of several ranks do not mix."""
    print(f"step {step} rank {rank} loss {loss:.4f} starts {x[:, :4].tolist()}\n", end="", flush=True)
