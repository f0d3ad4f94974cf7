"""The TfIdf estimator. It follows scikit-learn's conventions without importing scikit-learn."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import csr_matrix

from pusu.data.batch import CsrMatrix, StringColumn
from pusu.data.cells import take_cells
from pusu.data.dataset import BatchTask
from pusu.data.labels import sort_labels
from pusu.data.parsers.text import is_list, read_text
from pusu.errors import DataError, OptionError
from pusu.model.options import Options, create_dictionary_error
from pusu.native.threads import OrderedLock, map_tasks_in_order
from pusu.sklearn_compat import Estimator, create_text_transformer_tags
from pusu.text.lexicon import Lexicon, read_dictionary, read_stop_words
from pusu.tfidf import keywords
from pusu.tfidf.corpus import Corpus, DocumentColumn, TermCounts, map_ids
from pusu.tfidf.keywords import Keywords
from pusu.tfidf.weights import IDFS, NORMS, Weighting

Progress = Callable[[float | None, int], None]


class TfIdf(Estimator):
    """Weights each term of a document by TF × IDF. TF is the term's count divided by the document's length.

    idf: for a term that occurs in df of N documents, "smooth" is ln((1 + N) / (1 + df)), "textbook" is
        ln(N / (1 + df)), and "sklearn" is smooth + 1.
    norm: "l1" or "l2" scales each document's weights to unit norm.
    sublinear_tf: replace each count by 1 + ln(count).
    ngrams: the maximum n-gram length, 1 to 3.
    tokenizer: "unicode", "jieba" or "whitespace".
    stop_words, dictionary: as for NaiveBayes. Keywords use `dictionary` with the unicode tokenizer too.
    n_jobs: the thread count; None uses every core. Results do not depend on it.
    """

    corpus_: Corpus

    def __init__(
        self,
        idf: str = "smooth",
        norm: str | None = None,
        sublinear_tf: bool = False,
        ngrams: int = 1,
        tokenizer: str = "unicode",
        n_jobs: int | None = None,
        stop_words: Any = None,
        dictionary: Any = None,
    ) -> None:
        self.idf = idf
        self.norm = norm
        self.sublinear_tf = sublinear_tf
        self.ngrams = ngrams
        self.tokenizer = tokenizer
        self.n_jobs = n_jobs
        self.stop_words = stop_words
        self.dictionary = dictionary

    def _create_weighting(self) -> Weighting:
        for name, choices in (("idf", IDFS), ("norm", NORMS), ("sublinear_tf", (False, True))):
            if (value := getattr(self, name)) not in choices:
                raise OptionError(t"{name} cannot be {value!r}.\nChoose one of: {', '.join(map(str, choices))}.")
        return Weighting(self.idf, self.norm, bool(self.sublinear_tf))

    def _create_corpus(self) -> Corpus:
        self._create_weighting()
        options = Options.create("textbook", ngrams=self.ngrams, tokenizer=self.tokenizer)
        if self.dictionary is not None and options.tokenizer == "whitespace":
            raise create_dictionary_error(options.tokenizer)
        lexicon = Lexicon(read_stop_words(self.stop_words) or (), read_dictionary(self.dictionary) or ())
        return Corpus(options.tokenizer, options.ngrams, lexicon)

    def _get_corpus(self) -> Corpus:
        try:
            return self.corpus_
        except AttributeError:
            raise self._create_not_fitted_error() from None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "corpus_")

    def __sklearn_tags__(self) -> Any:
        return create_text_transformer_tags()

    def _count_documents(
        self, corpus: Corpus, X: Any, return_counts: bool = False, progress: Progress | None = None
    ) -> list[TermCounts]:
        documents, batches = DocumentColumn.from_input(X), []

        def run_task(task: BatchTask, lock: OrderedLock) -> tuple[BatchTask, TermCounts]:
            counts = corpus.add_documents(documents.get_texts(task.encode_batch()), lock)
            return task, _copy_counts(counts) if return_counts else counts

        for task, counts in map_tasks_in_order(run_task, documents.iterate_tasks(), self.n_jobs):
            if return_counts:
                batches.append(counts)
            if progress:
                progress(task.progress, len(counts.lengths))
        return batches

    def _set_corpus(self, corpus: Corpus) -> None:
        if not corpus.document_count:
            raise DataError("There are no documents.\nGive at least one.")
        self.corpus_ = corpus

    def fit(self, X: Any, y: Any = None, progress: Progress | None = None) -> Self:
        """Learn the vocabulary and IDF from `X`: strings, lists of tokens, or a table of one column."""
        self._count_documents(corpus := self._create_corpus(), X, progress=progress)
        self._set_corpus(corpus)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the documents of `X`. Columns stay sorted, so new terms shift the existing ones."""
        if not hasattr(self, "corpus_"):
            return self.fit(X)
        encoder = self.corpus_.encoder
        self._count_documents(increment := Corpus(encoder.tokenizer.name, encoder.ngrams, encoder.tokenizer.lexicon), X)
        self.corpus_.add_corpus(increment)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Equivalent to fit and then transform, but tokenizes `X` once."""
        batches = self._count_documents(corpus := self._create_corpus(), X, return_counts=True)
        self._set_corpus(corpus)
        return self._build_matrix(batches)

    def transform(self, X: Any) -> Any:
        """A SciPy CSR matrix, documents × terms. An unknown term has no column, but adds to the length."""
        corpus, documents = self._get_corpus(), DocumentColumn.from_input(X)

        def run_task(task: BatchTask, _: OrderedLock) -> TermCounts:
            return _copy_counts(corpus.count_known_terms(documents.get_texts(task.encode_batch())))

        return self._build_matrix(list(map_tasks_in_order(run_task, documents.iterate_tasks(), self.n_jobs)))

    def _build_matrix(self, batches: list[TermCounts]) -> Any:
        corpus, weighting = self.corpus_, self._create_weighting()
        if corpus.encoder.tokenizer.lexicon.dictionary and corpus.encoder.tokenizer.name != "jieba":
            raise create_dictionary_error(corpus.encoder.tokenizer.name)
        columns, idf = corpus.column_indices, corpus.compute_idf(weighting)
        starts = np.cumsum([0, *(len(batch.terms.ids) for batch in batches)])
        offsets = np.concatenate(
            [[0], *(batch.terms.offsets[1:] + start for batch, start in zip(batches, starts, strict=False))]
        )
        indices, weights = np.empty(starts[-1], np.int32), np.empty(starts[-1])

        def run_task(batch_index: int, _: OrderedLock) -> None:
            (terms, lengths), part = batches[batch_index], slice(starts[batch_index], starts[batch_index + 1])
            weights[part] = terms.values
            weighting.convert_counts(terms._replace(values=weights[part]), lengths, idf)
            map_ids(terms.ids, columns, indices[part])

        list(map_tasks_in_order(run_task, range(len(batches)), self.n_jobs))
        matrix = csr_matrix((weights, indices, offsets), (len(offsets) - 1, corpus.term_count))
        if not idf.all():
            matrix.eliminate_zeros()
        return matrix

    def set_output(self, *, transform: str | None = None) -> Self:
        """For scikit-learn's pipelines. Only "default" is possible, as the result is sparse."""
        if transform not in (None, "default"):
            raise OptionError(t'TfIdf gives a sparse matrix, so its output cannot be {transform!r}.\nUse "default".')
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The term of each column, in sorted order."""
        corpus = self._get_corpus()
        return np.array(take_cells(corpus.format_terms(), np.argsort(corpus.column_indices)).to_pylist(), object)

    @property
    def vocabulary_(self) -> dict[str, int]:
        """{term: column index}, rebuilt on each access."""
        return {term: column for column, term in enumerate(self.get_feature_names_out().tolist())}

    @property
    def idf_(self) -> np.ndarray:
        """The IDF of each column."""
        corpus = self._get_corpus()
        idf = np.empty(corpus.term_count)
        idf[corpus.column_indices] = corpus.compute_idf(self._create_weighting())
        return idf

    def keywords(self, text: Any, top: int = 10) -> Keywords:
        """One document's (word, weight) pairs, by weight and then TF. In a small corpus, function words are last."""
        if not (isinstance(text, str) or is_list(text)):
            raise DataError(t"The text cannot be of type {type(text).__name__}.\nFor several, use keywords_each.")
        return keywords.extract_keywords(
            self._get_corpus(), self._create_weighting(), read_text(text), _validate_top(top)
        )[0]

    def keywords_each(self, X: Any, top: int = 10) -> list[Keywords]:
        """The keywords of each document."""
        return [document_keywords for *_, batch in self.iterate_keyword_batches(X, top) for document_keywords in batch]

    def iterate_keyword_batches(
        self, X: Any, top: int = 10
    ) -> Iterator[tuple[float | None, StringColumn, list[Keywords]]]:
        """keywords_each by batches: yields the fraction completed, the documents, and their keywords."""
        corpus, weighting, documents, top = (
            self._get_corpus(),
            self._create_weighting(),
            DocumentColumn.from_input(X),
            _validate_top(top),
        )

        def run_task(task: BatchTask, _: OrderedLock) -> tuple[float | None, StringColumn, list[Keywords]]:
            texts = documents.get_texts(task.encode_batch())
            return task.progress, texts, keywords.extract_keywords(corpus, weighting, texts, top)

        return map_tasks_in_order(run_task, documents.iterate_tasks(), self.n_jobs)

    def keywords_by(self, X: Any, groups: Any, top: int = 10, progress: Progress | None = None) -> dict[Any, Keywords]:
        """{group: keywords}, by sorted group. Each group is a document and they are the corpus: no fit is used."""
        empty_corpus, documents, top = self._create_corpus(), DocumentColumn.from_input(X, groups), _validate_top(top)
        counts = keywords.GroupCounts()

        def run_task(task: BatchTask, lock: OrderedLock) -> tuple[float | None, int]:
            batch = task.encode_batch()
            if batch.labels is None:
                raise DataError("groups is None.\nGive a group for each document.")
            candidates, _ = keywords.find_candidates(empty_corpus, documents.get_texts(batch))
            with lock:
                counts.add_candidates(candidates, batch.labels)
            return task.progress, batch.size

        for completed in map_tasks_in_order(run_task, documents.iterate_tasks(), self.n_jobs):
            if progress:
                progress(*completed)
        ranked = counts.rank_keywords(self._create_weighting(), top)
        return {group: ranked[group] for group in sort_labels(ranked)}


def _copy_counts(counts: TermCounts) -> TermCounts:
    """A smaller copy that does not alias the thread-local buffers."""
    offsets, ids, values, width = counts.terms
    return TermCounts(CsrMatrix(offsets, ids.copy(), values.astype(np.int32), width), counts.lengths)


def _validate_top(top: Any) -> int:
    if not isinstance(top, Integral) or int(top) < 1:
        raise OptionError(t"top cannot be {top!r}.\nGive an integer of at least 1.")
    return min(int(top), 2**62)
