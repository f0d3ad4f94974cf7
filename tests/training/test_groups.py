"""Related rows are left out together, so they neither inflate the estimate nor mislead the stacking weights."""

import numpy as np
import pandas as pd
import pytest

import pusu
from pusu import NaiveBayes, PusuError
from pusu.training import fit

WORDS = np.array([f"w{index}" for index in range(3000)])


def create_customers(seed, size):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({f"x{index}": rng.normal(size=size) for index in range(6)})
    rows = rows.assign(plan=rng.choice(list("abcd"), size), region=rng.choice(list("uvwxyz"), size))
    return rows.assign(label=rows["x0"] + rows["x1"] + (rows["plan"] == "a") + 1.5 * rng.normal(size=size) > 0.3)


def repeat_customers(rows, month_count):
    return pd.concat([rows.assign(x0=rows["x0"] + 0.002 * month) for month in range(month_count)], ignore_index=True)


def create_texts(seed, size):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=size)
    texts = [
        " ".join([*rng.choice(WORDS, 14), *rng.choice(WORDS[10 * label : 10 * label + 30], 2)]) for label in labels
    ]
    return pd.DataFrame({"text": texts, "label": labels})


def score_model(model, rows):
    return model.score(rows.drop(columns="label"), rows["label"])


def assert_like_clean_model(model, clean_rows, test_rows):
    clean_model = pusu.train(clean_rows)
    assert clean_model.model_.grouping is None
    assert model.estimate_.accuracy == pytest.approx(clean_model.estimate_.accuracy, abs=0.03)
    assert score_model(model, test_rows) == pytest.approx(score_model(clean_model, test_rows), abs=0.02)


@pytest.fixture(params=[16_000, 1_500], ids=["all rows sampled", "relatives outside the sample"])
def sample_size(request, monkeypatch):
    monkeypatch.setattr(fit, "SAMPLE_ROWS", request.param)


def test_a_repeated_id_is_the_group_and_not_a_feature(sample_size):
    rows = create_customers(0, 1000)
    model = pusu.train(repeat_customers(rows.assign(customer_id=[f"C{index}" for index in range(1000)]), 4))
    assert model.model_.grouping == 'rows with the same "customer_id"'
    assert model.model_.schema.ignore_reasons == {"customer_id": "group"}
    assert_like_clean_model(model, rows, create_customers(1, 4000))


@pytest.mark.kernel
def test_near_duplicate_rows_are_found_without_an_id(sample_size):
    rows = create_customers(0, 1000)
    model = pusu.train(repeat_customers(rows, 4))
    assert model.model_.grouping.startswith("near-duplicates")
    assert_like_clean_model(model, rows, create_customers(1, 4000))


@pytest.mark.kernel
@pytest.mark.parametrize("change", ["RE: {}".format, "{} ".format, str.capitalize, "{} sent from my phone".format])
def test_near_duplicate_texts_are_found(change, sample_size):
    rows = create_texts(0, 1200)
    model = pusu.train(pd.concat([rows, rows.assign(text=rows["text"].map(change))]))
    assert model.model_.grouping.startswith("near-duplicates")
    assert_like_clean_model(model, rows, create_texts(1, 4000))


def perturb_rows(rows, seed, jitter, replaced_share):
    """Normal noise in every number, and a share of all cells replaced by another row's."""
    rng, rows = np.random.default_rng(seed), rows.reset_index(drop=True)
    for name in rows.columns.drop("label"):
        values = rows[name] + jitter * rng.normal(size=len(rows)) if rows[name].dtype.kind == "f" else rows[name]
        rows[name] = values.mask(rng.random(len(rows)) < replaced_share, rng.permutation(values.to_numpy()))
    return rows


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("case_count", "group_size", "jitter", "replaced_share"), [(800, 3, 0.15, 0), (800, 4, 0, 0.04), (100, 50, 0.03, 0)]
)
def test_near_duplicate_rows_may_differ_in_any_column(case_count, group_size, jitter, replaced_share):
    rows = create_customers(0, case_count)
    model = pusu.train(perturb_rows(pd.concat([rows] * group_size), 0, jitter, replaced_share))
    assert model.model_.grouping.startswith("near-duplicates")
    low, high = model.estimate_.accuracy_interval
    assert low < score_model(model, create_customers(1, 4000)) < high


def test_near_duplicate_vectors_are_found(sample_size):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(100, 64)).repeat(20, axis=0) + 0.1 * rng.normal(size=(2000, 64))
    model = pusu.train(pd.DataFrame({"embedding": list(vectors), "label": rng.integers(2, size=100).repeat(20)}))
    assert model.model_.grouping.startswith("near-duplicates")
    assert model.estimate_.accuracy_interval[0] < 0.5


@pytest.mark.parametrize(("format_key", "kind"), [("{:x}-k".format, "ignore"), (lambda key: 7 * key + 900, "number")])
def test_an_id_is_found_by_its_rows_whatever_its_name(format_key, kind):
    rng, rows = np.random.default_rng(0), create_customers(0, 600)
    indices = np.arange(600).repeat(rng.integers(1, 9, 600))
    repeated = perturb_rows(rows.iloc[indices], 0, 0.45, 0.03).assign(ref=list(map(format_key, indices)))
    model = pusu.train(repeated)
    assert (model.model_.grouping, model.kinds_["ref"]) == ('rows with the same "ref"', kind)
    assert model.estimate_.accuracy < 0.8


def test_a_code_that_determines_the_label_is_a_group_only_if_its_counts_are_regular():
    rng, rows = np.random.default_rng(0), create_customers(0, 2400)
    labels = rng.integers(2, size=400)
    for codes, is_group in ((rng.integers(400, size=2400), False), (np.arange(400).repeat(6), True)):
        model = pusu.train(rows.assign(ref=[f"m{code}" for code in codes], label=labels[codes]))
        assert (model.kinds_["ref"] == "ignore") == is_group


@pytest.mark.kernel
@pytest.mark.parametrize(
    "change", [lambda words: words[::-1], lambda words: words[:10], lambda words: words[:7] + words[9:]]
)
def test_reordered_truncated_and_edited_copies_are_left_out_together(change):
    rows = create_texts(0, 1200)
    model = pusu.train(pd.concat([rows, rows.assign(text=[" ".join(change(text.split())) for text in rows["text"]])]))
    assert model.estimate_.accuracy < pusu.train(rows).estimate_.accuracy + 0.03


@pytest.mark.parametrize("change", ["RE: {}".format, str.upper])
def test_copies_of_short_texts_are_left_out_together(change):
    rows = create_texts(0, 1200)
    rows["text"] = [" ".join(text.split()[-4:]) for text in rows["text"]]
    model = pusu.train(pd.concat([rows, rows.assign(text=rows["text"].map(change))]))
    assert model.estimate_.accuracy == pytest.approx(pusu.train(rows).estimate_.accuracy, abs=0.03)


@pytest.mark.parametrize(("class_count", "class_size", "width"), [(10, 100, 8), (100, 12, 8), (5, 30, 2)])
def test_well_separated_classes_are_not_groups(class_count, class_size, width):
    rng, labels = np.random.default_rng(0), np.arange(class_count).repeat(class_size)
    rows = pd.DataFrame(rng.normal(50 * rng.normal(size=(class_count, width))[labels])).add_prefix("x")
    model = pusu.train(rows.assign(ref=[f"k{label}" for label in labels], label=labels))
    assert model.model_.grouping is None
    assert model.estimate_.accuracy > 0.95


def test_a_catalog_code_and_a_requested_feature_are_not_groups():
    rows = create_customers(0, 1000).assign(product_id=[f"P{index % 100}" for index in range(1000)])
    assert pusu.train(rows).model_.grouping is None
    renamed = rows.rename(columns={"product_id": "user_id"})
    assert pusu.train(renamed).kinds_["user_id"] == "ignore"
    assert pusu.train(renamed, kinds={"user_id": "category"}).model_.grouping is None


def create_sites(seed, site_count, site_size):
    """Each site has its own label rate and its own typical measurement, which says nothing about other sites."""
    rng = np.random.default_rng(seed)
    sites = np.arange(site_count).repeat(site_size)
    numbers = rng.normal(size=(site_count, 3))[sites] + 0.3 * rng.normal(size=(len(sites), 3))
    return pd.DataFrame(numbers, columns=list("abc")).assign(site=sites, label=rng.integers(2, size=site_count)[sites])


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_a_group_column_and_a_groups_array_give_the_same_model(method):
    rows = create_sites(0, 30, 40)
    by_column = pusu.train(rows, group="Site", method=method)
    by_array = NaiveBayes(method).fit(rows[list("abc")], rows["label"], groups=rows["site"])
    np.testing.assert_allclose(by_column.predict_proba(rows), by_array.predict_proba(rows))
    low, high = by_column.estimate_.accuracy_interval
    assert low < 0.5 < high
    assert high - low > 0.2


def test_excluding_folds_leaves_the_counts_unchanged():
    rows = create_sites(0, 30, 40).assign(text=create_texts(0, 1200)["text"])
    grouped, ungrouped = (
        pusu.train(rows, method="textbook", kinds={"site": "ignore"}, group=g) for g in ("site", None)
    )
    np.testing.assert_allclose(grouped.predict_proba(rows), ungrouped.predict_proba(rows), atol=1e-9)


def test_a_class_that_is_one_group_counts_as_wrong():
    rows = create_sites(0, 4, 40).assign(text=create_texts(0, 160)["text"])
    model = pusu.train(rows.assign(label=rows["site"].clip(0, 2)), group="site")
    assert model.estimate_.accuracy <= 0.5
    assert np.isfinite(model.predict_proba(rows)).all()


@pytest.mark.parametrize(("group", "message"), [("absent", "no column"), ("label", "target"), ("site", "one group")])
def test_an_unusable_group_column_is_refused(group, message):
    with pytest.raises(PusuError, match=message):
        pusu.train(create_sites(0, 30, 4).assign(site=7), group=group)


def test_train_names_the_group_and_the_model_file_keeps_it(cli):
    create_sites(0, 30, 10).to_csv("sites.csv", index=False)
    assert 'left out together: rows with the same "site"' in cli("train", "sites.csv", "--group", "site").out
    assert pusu.load("model.pusu").model_.grouping == 'rows with the same "site"'


def test_the_estimate_on_balanced_noise_is_near_one_half():
    rng = np.random.default_rng(0)
    for _ in range(20):
        estimate = NaiveBayes().fit(rng.normal(size=(200, 5)), np.arange(200) % 2).estimate_
        assert estimate.accuracy == pytest.approx(0.5, abs=0.12)


def test_few_long_documents_give_a_wide_interval():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS[500 * label : 500 * label + 2000], 3000)) for label in (0, 0, 0, 1, 1, 1)]
    low, high = NaiveBayes().fit(texts, [0, 0, 0, 1, 1, 1]).estimate_.accuracy_interval
    assert high - low > 0.45


@pytest.mark.parametrize("scenario", ["small", "grouped", "noisy"])
def test_the_interval_covers_the_accuracy_on_new_rows(scenario):
    def create_rows(seed, size):
        rows = create_customers(seed, size)
        is_flipped = np.random.default_rng(seed + 1000).random(size) < 0.4 * (scenario == "noisy")
        return rows.assign(label=rows["label"] ^ is_flipped)

    test_rows, covered = create_rows(999, 4000), []
    for seed in range(70):
        rows = create_rows(seed, {"small": 40, "grouped": 80, "noisy": 200}[scenario])
        model = pusu.train(repeat_customers(rows, 3) if scenario == "grouped" else rows)
        low, high = model.estimate_.accuracy_interval
        covered.append(low <= score_model(model, test_rows) <= high)
    assert np.mean(covered) >= 0.9
