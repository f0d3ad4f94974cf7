"""TF-IDF and keywords, on the classifier's tokenizer and vocabulary."""

from pusu.tfidf.estimator import TfIdf

__all__ = ["TfIdf"]
