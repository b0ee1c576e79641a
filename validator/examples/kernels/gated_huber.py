import torch

n = 1000


def reference(x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    gelu = torch.nn.functional.gelu(x)
    huber = torch.nn.functional.huber_loss(gelu, target, reduction="none", delta=1.5)
    return huber * target.sigmoid() + (gelu - target).abs().log1p() * (x / 3).tanh()


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(n), torch.randn(n)]
