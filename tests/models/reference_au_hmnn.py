"""Eqs. 1 to 8 of the AU-HMNN paper, one pair at a time in float64 NumPy, with no rewrite and no padding."""

import numpy as np


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def read_hierarchical(weights, state, posts):
    post_vectors = []
    for words in posts:
        word_weights = softmax(weights["B"][words] @ state)  # Eq. 1
        post_vectors.append(word_weights @ weights["C"][words])  # Eq. 2
    hidden = [np.tanh(state @ weights["Wo"] + s @ weights.get("Ws", np.eye(len(s)))) for s in post_vectors]  # Eq. 3
    return softmax(np.array(hidden) @ weights["Wms"]) @ np.array(post_vectors)  # Eqs. 4 and 5


def read_flat(weights, state, posts):
    keys, values = (np.array([weights[table][words].sum(0) for words in posts]) for table in "BC")
    return softmax(keys @ state) @ values


def compute_log_odds(weights, draft, author, candidate, hops, model):
    read = read_flat if model == "u-mnn" else read_hierarchical
    memories = [author, candidate] if model == "au-hmnn" else [candidate]
    memories = [[words[words > 0] for words in memory if words.any()] for memory in memories]
    state = weights["A"][draft[draft > 0]].sum(0)
    for _ in range(hops):
        state = state + sum(read(weights, state, posts) for posts in memories if posts)
    return (
        np.maximum(state @ weights["Wm"] + weights["bm"], 0) @ weights["theta"]
    )  # Eq. 6, and theta_1 - theta_0 of Eq. 7


def compute_scores(weights, drafts, author, candidates, hops, model):
    return np.array(
        [
            [compute_log_odds(weights, draft, author, candidate, hops, model) for candidate in candidates]
            for draft in drafts
        ]
    )


def compute_objective(weights, labels, *inputs):
    pairs = zip(compute_scores(weights, *inputs).ravel(), labels.ravel(), strict=True)
    return -sum(np.log(softmax(np.array([0.0, score]))[int(label)]) for score, label in pairs)  # Eqs. 7 and 8
