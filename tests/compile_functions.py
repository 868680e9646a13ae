"""Compiles the Numba functions that the demo and most tests call. `make install` and CI run it."""

from tempfile import TemporaryDirectory

import mention_jax as mj
from mention_jax.server.warm_up import warm_up_model
from tests.support import generate_corpus

if __name__ == "__main__":
    warm_up_model(mj.train(generate_corpus(), "live-hmnn", quiet=True, epochs=1, max_steps=1).model)
    with TemporaryDirectory() as model_directory:
        mj.create(mj.read_corpus()).save(model_directory)
        warm_up_model(mj.load(model_directory).model)
