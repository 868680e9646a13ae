"""AU-HMNN (Huang, Zhang and Huang, IJCAI 2017) and its reductions U-HMNN and U-MNN."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mention_jax.features.vocabulary import Vocabulary
from mention_jax.models.au_hmnn.memories import MemoryTable, UserPostSampler, build_snapshot_table
from mention_jax.models.au_hmnn.network import MemoryNetwork
from mention_jax.models.au_hmnn.scorer import Scorer, ScoringInputs
from mention_jax.models.au_hmnn.scoring_kernels import prepare_scoring_params
from mention_jax.models.au_hmnn.settings import BASE_BATCH_SIZE, MemoryNetworkSettings
from mention_jax.models.au_hmnn.training_tiles import TABLE_INPUTS, Tiles, TileSampler
from mention_jax.models.base import Attribution, Model, PostAttention, Weights, build_validator
from mention_jax.ops.devices import get_backend_config, resolve_precision
from mention_jax.ops.losses import LOSSES
from mention_jax.retrieval.candidates import generate_candidates
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Rankings
from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.store.context import NO_CUTOFF, NO_ROW
from mention_jax.store.history import History
from mention_jax.store.split import Split
from mention_jax.training.driver import run_task
from mention_jax.training.optimizers import build_adagrad
from mention_jax.training.task import Params, RunOptions, Task

_MIN_EPOCH_STEPS = 100
_VALIDATION_QUERIES = 2_500


class AuHmnn(Model[MemoryNetworkSettings]):
    name = "au-hmnn"
    author_memory: ClassVar[bool] = True
    hierarchical: ClassVar[bool] = True

    def __init__(self, history: History, settings: MemoryNetworkSettings, weights: Weights) -> None:
        super().__init__(history, settings, weights)
        self.vocabulary = Vocabulary(weights["words"])
        self._bind_memories()
        excluded_names = ("words", "pinned_time", *["Ws"] * (not self.hierarchical))
        self._params = prepare_scoring_params(
            {name: value for name, value in weights.items() if name not in excluded_names}
        )
        self._network = self.build_network(settings, len(self.vocabulary)).clone(
            dim=len(self._params["theta"]), learns_ws=False
        )
        self._scorer = Scorer(self._network, self._params, "float32", get_backend_config())

    def bind_history(self, history: History) -> Self:
        """Return a copy over `history` that shares the embedding tables, which are large and slow to prepare."""
        model = copy(self)
        model.history = history
        model._bind_memories()
        return model

    def with_precision(self, precision: str) -> Self:
        model = self.bind_history(self.history)
        model._scorer = Scorer(self._network, self._params, resolve_precision(precision), get_backend_config())
        return model

    @classmethod
    def build_network(cls, settings: MemoryNetworkSettings, vocabulary_size: int) -> MemoryNetwork:
        shape = (vocabulary_size, vocabulary_size, settings.dim, settings.hops, cls.author_memory, cls.hierarchical)
        return MemoryNetwork(*shape, settings.dropout, settings.learn_ws)

    @classmethod
    def resolve_settings(cls, settings: MemoryNetworkSettings, split: Split) -> MemoryNetworkSettings:
        """Default `batch_size` to the back end's, halved until an epoch has enough steps to converge."""
        batch_size = get_backend_config().training_batch_size
        while batch_size > BASE_BATCH_SIZE and batch_size * _MIN_EPOCH_STEPS > len(split.train):
            batch_size //= 2
        return replace(settings, batch_size=settings.batch_size or batch_size)

    @classmethod
    def fit(cls, split: Split, settings: MemoryNetworkSettings, run: RunOptions) -> Self:
        vocabulary = Vocabulary.from_frequent_words(split.history, split.visible_row_count, settings.vocabulary)
        params = run_task(cls.build_task(split, settings, vocabulary), run)
        return cls.from_params(split, settings, vocabulary, params)

    @classmethod
    def from_params(cls, split: Split, settings: MemoryNetworkSettings, vocabulary: Vocabulary, params: Params) -> Self:
        weights = params | {"words": vocabulary.words}
        if settings.pin_memories:  # the network has learned to recognize users by these posts
            weights["pinned_time"] = np.array(split.history.columns.times[split.visible_row_count - 1])
        return cls(split.history, settings, weights)

    @classmethod
    def initialize_params(cls, settings: MemoryNetworkSettings, vocabulary: Vocabulary) -> Params:
        network, words = cls.build_network(settings, len(vocabulary)), np.zeros((1, 1, 1), np.int32)
        return jax.device_get(
            _initialize_network(network, jax.random.key(settings.seed), words[0], words[0], words)["params"]
        )

    @classmethod
    def build_task(cls, split: Split, settings: MemoryNetworkSettings, vocabulary: Vocabulary) -> Task:
        network = cls.build_network(settings, len(vocabulary))
        return Task(
            cls.name,
            cls.initialize_params(settings, vocabulary),
            build_adagrad(settings.learning_rate, settings.l2),
            _build_gradient_function(network, settings.loss, get_backend_config().max_separate_tiles),
            TileSampler(split, vocabulary, settings).build_epoch,
            settings.epochs,
            settings.max_steps,
            build_validator(split, partial(cls.from_params, split, settings, vocabulary), _VALIDATION_QUERIES),
            settings.patience,
            table_inputs=TABLE_INPUTS,
            updates_all_rows=settings.l2_rows == "all",
        )

    def warm_up(self) -> None:
        self._scorer.warm_up(self._table.get_words())

    def rank(self, queries: QueryBatch) -> Rankings:
        return self.submit(queries)()

    def submit(self, queries: QueryBatch) -> Callable[[], Rankings]:
        contexts, candidates = queries.contexts, generate_candidates(self.history, queries, self.settings.retrieved)
        candidate_rows = Ragged(candidates.offsets, self.mask_unknown(candidates.values))
        has_cutoffs = contexts.query_rows.max() != NO_ROW or (
            self.post_sampler.takes_newest and contexts.time_cutoff_rows.min() != NO_CUTOFF
        )
        if not has_cutoffs and not (contexts.channel_scopes | contexts.author_scopes).any():
            memories, authors = self._table.get_words(), contexts.authors
        else:
            memories, authors, candidate_rows = build_snapshot_table(self.post_sampler, contexts, candidate_rows)
        inputs = ScoringInputs(
            memories, self.vocabulary.encode(queries.words, self.settings.post_words), authors, candidate_rows
        )
        futures, wait_for_rankings = self._scorer.submit(inputs, candidates.values, queries.k)
        self._table.add_readers(futures)
        return wait_for_rankings

    def explain(self, queries: QueryBatch, users: Ids) -> list[Attribution]:
        """Return the attention on the candidate's and the author's posts. It sums to 1 within each memory."""
        draft, context = self.vocabulary.encode(queries.words, self.settings.post_words), queries.get_context(0)
        attributions = []
        for user in users.tolist():
            rows = self.post_sampler.sample_rows(np.array([user, context.author]), context)
            words = self.post_sampler.encode_rows(rows)
            attention = np.asarray(_compute_attention(self._network, self._params, draft, words[1], words[:1]))[:, 0, 0]
            posts = [
                self._build_post_attention(int(rows[slot]), words[slot], attention[slot])
                for slot in np.ndindex(rows.shape)
                if attention[slot].any()
            ]
            attributions.append(Attribution({}, posts))
        return attributions

    def _bind_memories(self) -> None:
        pinned_time = float(self.weights.get("pinned_time", np.inf))
        self.post_sampler = UserPostSampler.from_settings(self.history, self.vocabulary, self.settings, pinned_time)
        self._table = MemoryTable(self.post_sampler)

    def _build_post_attention(self, row: int, words: Ids, attention: np.ndarray) -> PostAttention:
        word_attention = np.bincount(words, attention / attention.sum())
        sorted_words = sorted(set(words[words > 0].tolist()), key=lambda word: -word_attention[word])
        by_word = {int(self.vocabulary.words[word - 1]): float(word_attention[word]) for word in sorted_words}
        return PostAttention(row, float(attention.sum()), by_word)


class UHmnn(AuHmnn):
    name = "u-hmnn"
    author_memory = False


class UMnn(UHmnn):
    name = "u-mnn"
    hierarchical = False


_compute_attention = jax.jit(MemoryNetwork.compute_attention, static_argnums=0)
_initialize_network = jax.jit(MemoryNetwork.init, static_argnums=0)


@cache  # equal arguments give the same function, so that `compile_updates` reuses its compiled loop across fits
def _build_gradient_function(network: MemoryNetwork, loss: str, max_separate_tiles: int) -> Callable:
    return jax.value_and_grad(partial(_compute_batch_loss, network, loss, max_separate_tiles))


def _compute_batch_loss(
    network: MemoryNetwork, loss: str, max_separate_tiles: int, params: Params, tiles: Tiles, _: object
) -> Float[Array, ""]:
    network = network.clone(draft_rows=len(params["A"]), memory_rows=len(params["B"]))
    projected = params["C"] @ params["Ws"] if network.learns_ws else None

    def compute_tile_loss(tile: Tiles) -> Float[Array, ""]:
        scores = network.score(params, tile.drafts, tile.memories[0], tile.memories[1:], projected, key=tile.key)
        return tile.weight * LOSSES[loss](scores, tile.labels, tile.inclusion[None]).sum()

    if len(tiles.key) <= max_separate_tiles:
        return jnp.array([compute_tile_loss(jax.tree.map(itemgetter(n), tiles)) for n in range(len(tiles.key))]).sum()
    return jax.vmap(compute_tile_loss)(tiles).sum()
