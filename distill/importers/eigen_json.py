"""Eigen weights in the format of u/kiockete's post: A, K, the codebook range and 5-bit words."""

import msgspec

from distill import files
from distill.importers.interface import ImportedAgent, ImportRequest
from distill.policy.arrays import DenseArray, PackedIntegers, QuantizedMatrix
from distill.policy.layers.dense import Eigen
from distill.policy.layers.heads import create_head
from distill.policy.policy import Policy
from distill.policy.provenance import Origin


class _Codebook(msgspec.Struct):
    low: float
    high: float


class _EigenWeights(msgspec.Struct):
    codebook: _Codebook
    A: list[float]
    K: list[float]
    words: tuple[str, ...]
    credit: str | None = None


def matches_file(request: ImportRequest) -> bool:
    path = request.path
    return path.suffix.lower() == ".json" and "codebook" in files.read_json(path, dict)


def load_agent(request: ImportRequest) -> ImportedAgent:
    weights, task = files.read_json(request.path, _EigenWeights), request.task
    bounds = DenseArray.from_exact_values([weights.codebook.low, weights.codebook.high])
    indices = PackedIntegers(5, (task.observation_space.size, len(weights.A)), weights.words)
    A, K = DenseArray.from_exact_values(weights.A), DenseArray.from_exact_values(weights.K)
    eigen = Eigen(task.action_space.size, "dc", A, QuantizedMatrix(bounds, indices), K)
    layers, origin = (eigen, *create_head(task.action_space)), Origin(credit=weights.credit)
    policy = Policy(task.env, task.observation_space, task.action_space, layers, origin)
    return ImportedAgent(policy)
