"""Training and predicting on a Dask cluster. Workers read their own shards, and run the code that one machine does."""

from pusu.cluster.backend import open_cluster_backend
from pusu.cluster.predict import predict_on_cluster

__all__ = ["open_cluster_backend", "predict_on_cluster"]
