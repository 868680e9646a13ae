import os

import jax
import pytest
from hypothesis import settings

from tests.support import generate_corpus

# Most of the tests' time would go to optimizing CPU code that runs on tiny inputs. Subprocesses inherit the flags.
if os.environ.get("JAX_PLATFORMS") != "cuda":
    flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    return generate_corpus()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        # Many tests, and their subprocesses, compile the same programs.
        compiled = str(tmp_path_factory.mktemp("compiled"))
        for name, value in (
            ("jax_compilation_cache_dir", compiled),
            ("jax_persistent_cache_min_compile_time_secs", 0.3),
        ):
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        yield


@pytest.fixture
def float32_products():
    """For tests that call a kernel directly, where a GPU would round to tf32."""
    with jax.default_matmul_precision("highest"):
        yield
