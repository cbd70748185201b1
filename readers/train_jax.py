"""Train a small model in JAX, with no torch: python readers/train_jax.py CACHE [STEPS]"""

import sys

import jax
import jax.numpy as jnp

import tokmap

WIDTH = 64


def loss_of(weights: dict, x: jax.Array, y: jax.Array) -> jax.Array:
    """Predicts each token from the one before. Targets of -100, such as padding, do not count."""
    scores = jax.nn.log_softmax(weights["embedding"][x] @ weights["output"])
    picked = jnp.take_along_axis(scores, jnp.maximum(y, 0)[..., None], axis=-1)[..., 0]
    return -jnp.mean(picked, where=y != -100)


@jax.jit
def learn(weights: dict, x: jax.Array, y: jax.Array) -> tuple[dict, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, x, y)
    return jax.tree.map(lambda weight, gradient: weight - gradient, weights, gradients), loss


def main(cache: str, steps: str = "200") -> None:
    dataset = tokmap.TokMapDataset(cache, seq_len=64, mode="packed")
    loader = tokmap.TokMapLoader(dataset, batch_size=8, arrays="numpy", dtype="int32")
    vocab_size = dataset.cache.vocab_size
    weights = {
        "embedding": jax.random.normal(jax.random.key(0), (vocab_size, WIDTH)),
        "output": jnp.zeros((WIDTH, vocab_size)),
    }
    for step in range(int(steps)):
        weights, loss = learn(weights, *loader.batch(step))
        if step % 20 == 0:
            print(f"step {step:4}  loss {loss:.2f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
