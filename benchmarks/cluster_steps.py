"""CPU seconds for each step of training on a cluster, run here on one thread: python -m benchmarks.cluster_steps."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import pusu
from benchmarks import files, results
from benchmarks.corpora import Corpus
from pusu.data.dataset import Dataset
from pusu.data.sampling import Sample
from pusu.io.datasets import open_dataset
from pusu.model import merging, serialization
from pusu.training import counting, fit
from pusu.training.deduplication import DuplicateCounter
from pusu.training.settings import FitSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="textbook")
    parser.add_argument("--ngrams", type=int)
    arguments = vars(parser.parse_args())
    paths = [files.ensure_file(Corpus(megabytes=1000 / 16, seed=seed)) for seed in range(16)]
    # Training a small model loads the kernels before any step is timed.
    options = pusu.train(files.ensure_file(Corpus(megabytes=5)), **arguments).create_options()
    seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def time_step(name: str, divisor: int = 1) -> Iterator[None]:
        start = time.process_time()
        yield
        seconds[name] += (time.process_time() - start) / divisor

    with time_step("open 16 files"):
        shards = [Dataset(shard) for shard in open_dataset(paths).list_shards()]
    sample_size = fit.get_sample_size(options, shards[0])
    with time_step("sample 1 GB"):
        sample = Sample.join([shard.draw_sample(sample_size) for shard in shards], sample_size)
    with time_step("plan and blend"):
        plan, leave_one_out_sample = fit.plan_model(sample, options, FitSettings())
    serialized_models, duplicate_counter = [], DuplicateCounter(leave_one_out_sample.hashes)
    for half in (shards[:8], shards[8:]):
        model = plan.create_empty(plan.target)
        with time_step("count 1 GB"):
            for shard in half:
                counting.count_rows(model, shard, [duplicate_counter], n_jobs=1)
        with time_step("write the counts of 0.5 GB", 2):
            serialized_models.append(serialization.serialize_model(model))
    with time_step("read them", 2):
        model, other = map(serialization.deserialize_model, serialized_models)
    with time_step("add them to the other half's"):
        merging.add_model(model, other)
    with time_step("plan and blend"):
        fit.fit_stacking(model, leave_one_out_sample, duplicate_counter.weights, 1)
    print(results.format_table(["step", "CPU seconds"], [(name, f"{value:.2f}") for name, value in seconds.items()]))
    print(f"{model.features[0].width:,} terms, {len(serialization.serialize_model(model)) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
