"""Unoptimized reference implementations of the kernels, and seeded data to compare them on."""

import math
import random
import unicodedata
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np

EVENT_MODELS = ["multinomial", "hybrid", "binary", "presence", "bernoulli", "complement"]
METHODS = ["auto", *EVENT_MODELS]
KINDS = {"note": "text", "colour": "category", "size": "number", "time": "number"}

_UNSPACED_SCRIPTS = ("CJK UNIFIED", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "HANGUL")


def _normalize_text(text):
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def _classify_character(character):
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category[0] == "Z" or category == "Cc" or name == "ZERO WIDTH SPACE":
        return "space"
    if category == "Cf" or name.startswith("VARIATION SELECTOR") or name == "COMBINING DOT ABOVE":
        return "invisible"
    if name.startswith("REGIONAL INDICATOR"):
        return "flag"
    if category[0] == "L" and name.startswith(_UNSPACED_SCRIPTS):
        return "unspaced"
    return {"L": "letter", "N": "letter", "M": "mark", "P": "punctuation"}.get(category[0], "symbol")


def _scan_tokens(text, punctuation=False):
    """[token, its type, whether a separator precedes it] for each token."""
    tokens, after_separator = [], True
    for character in _normalize_text(text):
        current_type = _classify_character(character)
        previous_type = None if after_separator else tokens[-1][1]
        if current_type == "space" or (current_type == "punctuation" and not punctuation):
            after_separator = True
        elif previous_type and (current_type == "mark" or current_type == previous_type in ("letter", "flag")):
            tokens[-1][0] += character
            tokens[-1][1] = "symbol" if current_type == "flag" else previous_type
        elif current_type != "invisible":
            tokens.append([character, "letter" if current_type == "mark" else current_type, after_separator])
            after_separator = False
    return tokens


def tokenize(text, punctuation=False):
    return [token for token, _, _ in _scan_tokens(text, punctuation)]


def _locate_terms(text, ngrams=1, vocabulary=None, extended=False):
    """(term, the index of its first token) for each occurrence. A term is (its type, *words)."""
    tokens, has_separator = [], False
    for token, token_type, after_separator in _scan_tokens(text, extended):
        has_separator |= after_separator
        if vocabulary is None or ("ngram", token) in vocabulary:
            tokens.append((token, token_type == "unspaced", has_separator))
            has_separator = False
    words = [token for token, _, _ in tokens]
    terms = [(("ngram", *words[i : i + n]), i) for n in range(1, ngrams + 1) for i in range(len(words) - n + 1)]
    if ngrams == 1:
        pairs = [i for i in range(len(tokens) - 1) if tokens[i][1] and tokens[i + 1][1] and not tokens[i + 1][2]]
        terms += [(("ngram", *words[i : i + 2]), i) for i in pairs]
    elif extended:
        terms += [(("prefix" if i else "start", words[0], word), 0) for i, word in enumerate(words[:6])]
        terms += [(("suffix", word, word), 0) for word in words[-4:]]
    return [(term, index) for term, index in terms if vocabulary is None or term in vocabulary]


def count_terms(text, ngrams=1, vocabulary=None, extended=False):
    return Counter(term for term, _ in _locate_terms(text, ngrams, vocabulary, extended))


def split_subwords(word):
    return [f"\1{word}\2"[i : i + 4] for i in range(len(word) - 1)] if len(word.encode()) <= 48 else []


def _list_length_bins(tokens):
    length = len("".join(tokens).encode())
    return [(bins_per_nat, int(bins_per_nat * math.log(length))) for bins_per_nat in (3, 12) if length]


def softmax(scores):
    exponentials = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


class TextbookModel:
    """Naive Bayes over dicts of cells, computed directly from the formulas."""

    def __init__(self, rows, labels, weights, kinds, method="multinomial", alpha=1.0, ngrams=1, ddof=0):
        self.kinds, self.method, self.alpha, self.ngrams, self.ddof = kinds, method, alpha, ngrams, ddof
        self.classes, self.class_counts = sorted(set(labels)), Counter()
        self.counts = {name: defaultdict(Counter) for name in kinds}  # by column, value and class
        counts_repeats = method in ("multinomial", "hybrid", "complement")
        for row, label, weight in zip(rows, labels, weights, strict=True):
            self.class_counts[label] += weight
            for name, kind in kinds.items():
                if row[name] is not None:
                    frequencies = count_terms(row[name], ngrams) if kind == "text" else {row[name]: 1}
                    for value, frequency in frequencies.items():
                        self.counts[name][value][label] += weight * (frequency if counts_repeats else 1)

    def compute_joint_log_likelihood(self, row):
        """log P(class) + log P(row | class), for each class."""
        scorers = {name: getattr(self, f"_score_{kind}") for name, kind in self.kinds.items() if row[name] is not None}
        return np.array(
            [
                math.log(self.class_counts[label] / self.class_counts.total())
                + sum(scorer(self.counts[name], row[name], label) for name, scorer in scorers.items())
                for label in self.classes
            ]
        )

    def _compute_log_frequency(self, counts, value, labels):
        total = sum(by_class[label] for by_class in counts.values() for label in labels)
        count = sum(counts[value][label] for label in labels)
        return math.log((count + self.alpha) / (total + self.alpha * len(counts)))

    def _score_category(self, counts, value, label):
        return self._compute_log_frequency(counts, value, [label]) if value in counts else 0

    def _score_text(self, counts, text, label):
        term_counts = count_terms(text, self.ngrams, counts)
        if self.method in ("presence", "bernoulli"):
            denominator = self.class_counts[label] + 2 * self.alpha
            p = {term: (by_class[label] + self.alpha) / denominator for term, by_class in counts.items()}
            absent_terms = set(p) - set(term_counts) if term_counts and self.method == "bernoulli" else ()
            return sum(math.log(p[term]) for term in term_counts) + sum(math.log(1 - p[term]) for term in absent_terms)
        if self.method == "complement":
            other_labels = set(self.classes) - {label}
            return -sum(self._compute_log_frequency(counts, term, other_labels) for term in term_counts.elements())
        scored_terms = term_counts.elements() if self.method == "multinomial" else term_counts
        return sum(self._compute_log_frequency(counts, term, [label]) for term in scored_terms)

    def _score_number(self, counts, x, label):
        samples = [
            (Fraction(value), Fraction(by_class[label])) for value, by_class in counts.items() if by_class[label]
        ]
        total_weight = sum(weight for _, weight in samples)
        mean = sum(value * weight for value, weight in samples) / total_weight
        variance = sum(weight * (value - mean) ** 2 for value, weight in samples) / (total_weight - self.ddof)
        return -float((Fraction(x) - mean) ** 2 / (2 * variance)) - math.log(2 * math.pi * variance) / 2


class StackedTextModel:
    """The nineteen views that auto computes from a text."""

    def __init__(self, texts, labels, class_count, ngrams=2):
        self.ngrams, self.row_count, self.class_counts = ngrams, len(texts), np.bincount(labels)
        self.counts = defaultdict(lambda: np.zeros(class_count))
        for text, label in zip(texts, labels, strict=True):
            for term, increment in self._compute_increments(text).items():
                self.counts[term][label] += increment
        self.length_counts = defaultdict(lambda: np.zeros(class_count))
        for text, label in zip(texts, labels, strict=True):
            for length_bin in _list_length_bins(tokenize(text, True)):
                self.length_counts[length_bin][label] += 1
        totals = sum(counts for term, counts in self.counts.items() if term[0] != "subword")
        self.count_scale = totals.sum() / (256**2 * self.row_count)
        self.shares = (totals * self.count_scale + 1) / (totals.sum() * self.count_scale + class_count)

    def _compute_increments(self, text):
        terms, token_count = count_terms(text, self.ngrams, extended=True), len(tokenize(text, True))
        size = token_count * self.ngrams + min(2 * token_count, 10) * (self.ngrams > 1)
        weight, cap = max(1, round(256 / math.sqrt(size + 1))), max(1, size / 350) ** 3
        increments = Counter({term: round(weight * n * cap / (n + cap - 1)) for term, n in terms.items()})
        for term, increment in list(increments.items()):
            for subword in split_subwords(term[1]) if term[0] == "ngram" and len(term) == 2 else ():
                increments["subword", subword] += increment
        return increments

    def compute_views(self, text, excluded_class=None):
        """Views × classes. For a training text, `excluded_class` is the class from which its counts are subtracted."""
        q, class_count = self.shares, len(self.shares)
        one_hot, increments = np.arange(class_count) == excluded_class, self._compute_increments(text)

        def summarize_term(term):
            counts = self.counts.get(term, 0) - one_hot * increments[term]
            counts = counts * self.class_counts / (self.class_counts - one_hot) * self.count_scale
            rates = counts / q
            dispersion = max(0, rates @ rates - rates.sum() ** 2 / class_count)
            return counts, counts.sum(), math.sqrt(dispersion) / (rates.sum() + 2 * class_count)

        occurrences = _locate_terms(text, self.ngrams, self.counts, extended=True)
        views, square_sum = np.zeros((19, class_count)), 0
        for term, repeat_count in Counter(term for term, _ in occurrences).items():
            first_index = min(index for other, index in occurrences if other == term)
            emphasis = (1 + 0.7 * math.log(repeat_count)) * (1 + 10 / (20 + first_index))
            n, total, strength = summarize_term(term)
            max_excess, rarity, frequency = (
                max(0, (n - total * q).max()) / (total + 2),
                2 / (total + 2),
                math.log1p(total) / 4,
            )
            steep_rate, shallow_rate = np.log1p(5 * n / q) / 4, np.log1p(n / q / 20)
            square_sum += (emphasis * strength) ** 2
            if term[0] != "ngram":
                views[14 if term[0] == "suffix" else 13] += emphasis * max_excess * steep_rate
            elif len(term) == 2:
                views[:3] += emphasis * np.outer([strength, rarity, frequency], shallow_rate)
                views[3:5] += emphasis * np.outer([max_excess, frequency], steep_rate)
                views[5] += emphasis * np.log1p(n / q / 2)
            else:
                counts, totals, strengths = zip(
                    summarize_term(term[:-1]), summarize_term(("ngram", term[-1])), strict=True
                )
                expected = ((counts[0] + 2 * q) / (totals[0] + 2) + (counts[1] + 2 * q) / (totals[1] + 2)) / 2
                steep_lift, shallow_lift = np.log1p(n / (2 * expected)) / 2, np.log1p(n / (20 * expected))
                cohesion, part_frequency = (
                    total / (min(totals) + 1),
                    math.log1p(min(totals)) / math.log(self.row_count + 30),
                )
                views[6:8] += emphasis * np.outer([strength, min(strengths)], steep_lift)
                views[8:10] += emphasis * np.outer([max(strengths), cohesion], shallow_lift)
                views[10:12] += emphasis * np.outer([cohesion, part_frequency], steep_rate)
                views[12] += emphasis * steep_rate
        views /= (0.3 + square_sum) ** 0.6
        tokens, square_sum = tokenize(text, True), 0
        for word, repeat_count in Counter(tokens).items():
            position = sum(("ngram", token) in self.counts for token in tokens[: tokens.index(word)])
            emphasis = (1 + 0.7 * math.log(repeat_count)) * (1 + 10 / (20 + position))
            for subword in split_subwords(word) if _classify_character(word[0]) != "unspaced" else ():
                n, total, strength = summarize_term(("subword", subword))
                views[15:17] += emphasis * np.outer([strength, 2 / (total + 2)], np.log1p(n / q / 20))
                square_sum += (emphasis * strength) ** 2
        views[15:17] /= (0.3 + square_sum) ** 0.6
        known_tokens = [token for token in tokens if summarize_term(("ngram", token))[1] > 0]
        for view, length_bin in enumerate(_list_length_bins(known_tokens), 17):
            n = self.length_counts[length_bin] - one_hot * (length_bin in _list_length_bins(tokens))
            views[view] = np.log1p(n * self.row_count / (self.class_counts - one_hot) / 20)
        return views


_WORDS = ["a", "I", "ok", "late", "Refund", "invoice", "password", "unsubscribed", "internationalisation", "42"]
_WORDS += ["mañana", "ＡＢＣ", "好", "不好", "退款", "喜欢", "👍", "!", ",", "हिन्दी"]


def generate_text(rng, label=0, max_words=8):
    """A quarter of the words, selected by `label`, have four times the weight. One word in ten is rare."""
    word_weights = [4 if i % 4 == label % 4 else 1 for i in range(len(_WORDS))]
    words = rng.choices(_WORDS, word_weights, k=rng.randint(0, max_words))
    return " ".join(f"rare{rng.randrange(200)}" if rng.random() < 0.1 else word for word in words)


def generate_mixed_rows(seed, size, classes=3, missing_rate=0.1):
    """Rows with the columns of KINDS, and their labels. `time` is near 1.7e9 with a standard deviation of 1."""
    rng, rows, labels = random.Random(seed), [], []
    for i in range(size):
        label = i % classes
        row = {
            "note": generate_text(rng, label),
            "colour": rng.choice(["red", "green", "blue", f"shade {label}", f"tint {rng.randrange(12)}"]),
            "size": rng.gauss(label, 1 + label / 2),
            "time": 1.7e9 + rng.gauss(label / 2, 1),
        }
        rows.append({name: None if rng.random() < missing_rate else cell for name, cell in row.items()})
        labels.append(f"class {label}")
    return rows, labels


def generate_weights(seed, size):
    return np.random.default_rng(seed).uniform(0.3, 3, size)


def assert_close(actual, expected, tolerance=1e-9):
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def generate_survey(seed, size):
    """Three classes that depend on a number, a category, an interval of another number, and a pair of columns."""
    rng = np.random.default_rng(seed)
    income, age, height = rng.normal(0, 2, size), rng.uniform(18, 80, size), rng.normal(170, 10, size)
    region, plan = rng.integers(6, size=size), rng.integers(2, size=size)
    interaction = np.where((height > 170) == plan, 2, -2)
    scores = np.array([1.5 * income, region - 2.5 + interaction, np.where(abs(age - 45) < 12, 2, -1)])
    table = {"income": income, "age": age, "height": height}
    table |= {"region": np.array(list("uvwxyz"))[region], "plan": np.array(["basic", "full"])[plan]}
    return table, (scores + rng.gumbel(size=scores.shape)).argmax(0)
