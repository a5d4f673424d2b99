"""The workloads in JAX. Statistics are taken in f32, as Flax takes them."""

import jax
import jax.numpy as jnp
from jax import Array


def _rms_norm(x: Array, gain: Array) -> Array:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + 1e-6)
    return (wide * scale).astype(x.dtype) * gain


def bias_gelu(x: Array, bias: Array) -> Array:
    return jax.nn.gelu(x + bias, approximate=False)


def residual_rms_norm(x: Array, residual: Array, gain: Array) -> tuple[Array, Array]:
    h = x + residual
    return h, _rms_norm(h, gain)


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    # XLA makes one kernel of this algorithm, and three of the default.
    normed = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5, algorithm="stable")
    return (normed * gain + bias).astype(x.dtype)


def softmax(x: Array) -> Array:
    return jax.nn.softmax(x)


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1)[:, 0]


def column_sums(x: Array) -> Array:
    return x.sum(axis=0)


def transpose(x: Array) -> Array:
    return x.T


def matmul(x: Array, w: Array) -> Array:
    return x @ w


skinny_matmul = matmul


def matmul_epilogue(x: Array, w: Array, bias: Array) -> Array:
    return jax.nn.gelu(x @ w + bias, approximate=True)


def attention(q: Array, k: Array, v: Array) -> Array:
    # cuDNN's fused kernel can be neither run nor compiled without a GPU.
    implementation = "cudnn" if jax.default_backend() == "gpu" else "xla"
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=implementation)


def transformer_layer(x: Array, *weights: Array) -> Array:
    attention_gain, wq, wk, wv, wo, mlp_gain, w_gate, w_up, w_down = weights
    normed = _rms_norm(x, attention_gain)
    q, k, v = (jnp.einsum("bsd,dhe->bshe", normed, w) for w in (wq, wk, wv))
    h = x + jnp.einsum("bshe,hed->bsd", attention(q, k, v), wo)
    normed = _rms_norm(h, mlp_gain)
    return h + (jax.nn.silu(normed @ w_gate) * (normed @ w_up)) @ w_down


def model(x: Array, *weights: Array) -> Array:
    for _ in range(16):
        x = transformer_layer(x, *weights)
    return x
