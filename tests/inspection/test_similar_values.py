import pickle

import pytest

import pusu
from pusu.inspection.similar_values import SimilarValueObserver, find_similar_pairs

parametrize_methods = pytest.mark.parametrize("method", ["auto", "textbook"])


def fit_model(method, plans, labels):
    return pusu.NaiveBayes(method, kinds={"plan": "category"}).fit({"plan": plans * 5}, labels * 5).model_


@parametrize_methods
def test_labels_and_categories_that_differ_in_case_or_punctuation_are_paired(method):
    model = fit_model(method, ["Plus", "plus", "free"], ["yes", "yes.", "no"])
    assert list(find_similar_pairs(model)) == [(None, '"yes" and "yes."'), ("plan", '"Plus" and "plus"')]


@parametrize_methods
def test_merged_observers_report_only_the_first_similar_value_of_a_column(method):
    model = fit_model(method, ["plus", "free"], ["yes", "no"])
    observer = SimilarValueObserver(model)
    for plan in ["plus", "gold", "FREE", "Plus"]:
        shard_observer, batch = (
            pickle.loads(pickle.dumps(observer.create_empty())),
            model.schema.encode_row({"plan": plan}),
        )
        shard_observer.observe_batch(batch, model.scorer.compute_probabilities(batch))
        observer.merge(shard_observer)
    assert observer.notices == [
        'column "plan" has "FREE", which training never saw. If it means "free", write it that way.'
    ]
