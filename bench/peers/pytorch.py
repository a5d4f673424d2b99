"""The workloads in PyTorch, through its fused operators wherever it has one."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

# The fastest on Hopper comes first.
_ATTENTION_KERNELS = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def _rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, eps=1e-6)


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def residual_rms_norm(x: Tensor, residual: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    h = x + residual
    return h, _rms_norm(h, gain)


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias)


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, dim=-1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def column_sums(x: Tensor) -> Tensor:
    return x.sum(dim=0)


def transpose(x: Tensor) -> Tensor:
    return x.T.contiguous()


def matmul(x: Tensor, w: Tensor) -> Tensor:
    return x @ w


skinny_matmul = matmul


def matmul_epilogue(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(torch.addmm(bias, x, w), approximate="tanh")


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    with sdpa_kernel(_ATTENTION_KERNELS, set_priority=True):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def transformer_layer(x: Tensor, *weights: Tensor) -> Tensor:
    attention_gain, wq, wk, wv, wo, mlp_gain, w_gate, w_up, w_down = weights
    normed = _rms_norm(x, attention_gain)
    q, k, v = ((normed @ w.flatten(1)).unflatten(-1, w.shape[1:]) for w in (wq, wk, wv))
    h = x + attention(q, k, v).flatten(2) @ wo.flatten(0, 1)
    normed = _rms_norm(h, mlp_gain)
    return h + (F.silu(normed @ w_gate) * (normed @ w_up)) @ w_down


def model(x: Tensor, *weights: Tensor) -> Tensor:
    for _ in range(16):
        x = transformer_layer(x, *weights)
    return x
