"""Single calls of the library: one row at a time, TF-IDF, keywords, and counting against reading."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import pyarrow.csv
from sklearn.feature_extraction.text import TfidfVectorizer
lazy from jieba import analyse, initialize

import pusu
from benchmarks import files, peers, samples
from benchmarks.corpora import Corpus
from benchmarks.measure import Implementation, Job, Metrics, Workload

_CALLS_PER_RUN = 500


def iterate_jobs(scale: float) -> Iterator[Job]:
    short_corpus = Corpus(megabytes=2 * scale, mean_length=15)
    million_terms = Corpus(megabytes=45 * scale, mean_length=15, vocabulary_size=int(25_000_000 * scale))
    english = Corpus(megabytes=100 * scale)
    chinese = Corpus("chinese", megabytes=5 * scale, mean_length=200)

    pipeline = Implementation("scikit-learn pipeline", _prepare_pipeline_call, short_corpus)
    fasttext = Implementation("fastText", _prepare_fasttext_call, short_corpus)
    river = Implementation("river", _prepare_river_stream, million_terms)
    for method, suffix in [("textbook", ""), ("auto", "-auto")]:
        predict_one = Implementation("pusu `predict_one`", _prepare_pusu_call, short_corpus, method, "predict_one")
        explain = Implementation("pusu", _prepare_pusu_call, short_corpus, method, "explain")
        stream = Implementation("pusu", _prepare_pusu_stream, million_terms, method)
        yield Job(f"one{suffix}", f"`predict_one`, 15 words, `{method}`", predict_one, pipeline)
        yield Job(f"one-fasttext{suffix}", "the same", predict_one, fasttext)
        yield Job(f"explain{suffix}", f"`explain`, 15 words, `{method}`", explain, predict_one)
        title = f"learn a row, predict the next, a million words, `{method}`"
        yield Job(f"stream{suffix}", title, stream, river)

    for suffix, row_count in [("", 100), ("-large", max(1000, int(100_000 * scale)))]:
        subject, baseline = (
            Implementation(f"pusu `{name}`", _prepare_batch_call, short_corpus, name, row_count)
            for name in ("score_samples", "predict_proba")
        )
        yield Job(f"typicality{suffix}", f"`score_samples`, {row_count:,} texts", subject, baseline)

    subject = Implementation("pusu", _prepare_tfidf, english, lambda: pusu.TfIdf(idf="sklearn", norm="l2"))
    baseline = Implementation(
        "`TfidfVectorizer`", _prepare_tfidf, english, lambda: TfidfVectorizer(token_pattern=peers.WORD_PATTERN)
    )
    yield Job("tfidf", "TF-IDF of 100 MB of English", subject, baseline)

    subject = Implementation("pusu", _prepare_pusu_keywords, chinese)
    baseline = Implementation("jieba", _prepare_jieba_keywords, chinese)
    yield Job("keywords", "keywords of a Chinese text of 200 words", subject, baseline)

    subject = Implementation("pusu", _prepare_file_training, english)
    baseline = Implementation("only reading it into Arrow", _prepare_file_reading, english)
    yield Job("limit", "`pusu.train` on a 100 MB CSV, words", subject, baseline)


def _create_call_workload(call: Callable[[Any], object], rows: Sequence[Any]) -> Workload:
    """Each run applies `call` to the next `_CALLS_PER_RUN` items of `rows`, so repeats use different rows."""
    stream = cycle(rows)

    def run_workload() -> Metrics:
        for row in islice(stream, _CALLS_PER_RUN):
            call(row)
        return {"calls": _CALLS_PER_RUN}

    return run_workload


def _load_unseen_rows(corpus: Corpus) -> tuple[list[str], list[int]]:
    texts, labels = samples.load_texts(replace(corpus, row_count=10 * _CALLS_PER_RUN, seed=1))
    return texts, labels.tolist()


def _prepare_pusu_call(corpus: Corpus, method: str, method_name: str) -> Iterator[Workload]:
    model = pusu.NaiveBayes(method=method).fit(*samples.load_texts(corpus))
    yield _create_call_workload(getattr(model, method_name), _load_unseen_rows(corpus)[0])


def _prepare_batch_call(corpus: Corpus, method_name: str, row_count: int) -> Iterator[Workload]:
    method = getattr(pusu.NaiveBayes().fit(*samples.load_texts(corpus)), method_name)
    texts = samples.load_texts(replace(corpus, row_count=row_count, seed=1))[0]

    def run_workload() -> Metrics:
        method(texts)
        return {"calls": 1}

    yield run_workload


def _prepare_pipeline_call(corpus: Corpus) -> Iterator[Workload]:
    model = peers.create_text_nb(peers.WORD_PATTERN).fit(*samples.load_texts(corpus))
    yield _create_call_workload(model.predict_proba, [[text] for text in _load_unseen_rows(corpus)[0]])


def _prepare_fasttext_call(corpus: Corpus) -> Iterator[Workload]:
    peer = peers.FastText().fit(*samples.load_texts(corpus))
    # fastText is given text that is already lower-cased and split, while pusu is timed doing both.
    yield _create_call_workload(
        lambda text: peer.model.predict(text, k=-1), list(map(peer.preprocess_text, _load_unseen_rows(corpus)[0]))
    )


def _create_stream_workload(corpus: Corpus, learn: Callable[..., Any], predict: Callable[[str], Any]) -> Workload:
    texts, labels = _load_unseen_rows(corpus)
    rows = list(zip(texts, labels, texts[1:], strict=False))
    return _create_call_workload(lambda row: (learn(row[0], row[1]), predict(row[2])), rows)


def _prepare_pusu_stream(corpus: Corpus, method: str) -> Iterator[Workload]:
    model = pusu.NaiveBayes(method=method).fit(*samples.load_texts(corpus))
    yield _create_stream_workload(corpus, lambda text, y: model.partial_fit([text], [y]), model.predict_one)


def _prepare_river_stream(corpus: Corpus) -> Iterator[Workload]:
    model = peers.create_river_nb()
    texts, labels = samples.load_texts(corpus)
    for text, label in zip(texts, labels.tolist(), strict=True):
        model.learn_one(text, label)
    yield _create_stream_workload(corpus, model.learn_one, model.predict_proba_one)


def _prepare_tfidf(corpus: Corpus, vectorizer: Callable[[], Any]) -> Iterator[Workload]:
    texts, _ = samples.load_texts(corpus)
    yield lambda: {"terms": vectorizer().fit_transform(texts).shape[1]}


def _prepare_pusu_keywords(corpus: Corpus) -> Iterator[Workload]:
    texts, _ = samples.load_texts(corpus)
    tfidf = pusu.TfIdf().fit(texts)
    yield _create_call_workload(lambda text: tfidf.keywords(text, top=10), texts)


def _prepare_jieba_keywords(corpus: Corpus) -> Iterator[Workload]:
    initialize()
    yield _create_call_workload(lambda text: analyse.extract_tags(text, topK=10), samples.load_texts(corpus)[0])


def _prepare_file_training(corpus: Corpus) -> Iterator[Workload]:
    path = files.ensure_file(corpus)
    yield lambda: {"classes": len(pusu.train(path, target="label", method="textbook").classes_)}


def _prepare_file_reading(corpus: Corpus) -> Iterator[Workload]:
    path = files.ensure_file(corpus)
    yield lambda: {"rows": len(pyarrow.csv.read_csv(path))}
