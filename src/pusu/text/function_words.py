"""Words that carry grammar and no topic. The lists are model-written."""

from functools import lru_cache

lazy import rjieba

_ENGLISH = """
    a an the this that these those some any no each every either neither both all another other others such same own
    much many more most less least few fewer several enough
    i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers
    herself it its itself they them their theirs themselves one ones
    anybody anyone anything everybody everyone everything nobody none nothing somebody someone something
    two three four five six seven eight nine ten hundred thousand million billion first second third
    who whom whose which what whatever whoever whichever when whenever where wherever why how
    am is are was were be been being do does did doing done have has had having
    can cannot could may might must shall should will would ought
    d ll m re s t ve aren couldn didn doesn don hadn hasn haven isn mustn shouldn wasn weren wouldn
    about above across after against along amid among amongst around as at before behind below beneath beside besides
    between beyond by despite down during except for from in inside into like near of off on onto out outside over past
    per since through throughout till to toward towards under unlike until up upon versus via with within without
    and or nor but so yet if unless because although though while whereas whether than once
    not only just also too very quite rather almost even still already again ever never always often sometimes perhaps
    here there now then thus hence therefore however moreover otherwise instead else ago yes
"""
ENGLISH_FUNCTION_WORDS = frozenset(_ENGLISH.split())

# Pronouns, prepositions, conjunctions, adverbs, numerals, classifiers, locatives, particles and interjections.
_FUNCTION_TAGS = frozenset(["r", "p", "c", "d", "m", "q", "f", "u", "y", "e", "o"])
# Auxiliary and light verbs, and other words that jieba tags as content words.
_CHINESE = """
    没有 不是 就是 不能 不会 不要 能够 可能 应该 应当 必须 需要 进行 成为 作为 具有 属于 使得 加以 予以 给予 认为
    表示 觉得 包括 是否 还有 目前 现在 当时 今天 时候 方面 一定 一般 所有 所谓 主要
    有关 有的 起来 出来 下来 例如 比如 如下 来说 等等 一样 其实
"""
_FUNCTION_WORDS = ENGLISH_FUNCTION_WORDS | frozenset(_CHINESE.split())


@lru_cache(1 << 16)
def is_function_word(word: str) -> bool:
    """Whether a normalized word is a function word, a number, or a single character."""
    if word in _FUNCTION_WORDS or word.isdecimal() or len(word) == 1:
        return True
    if not "\u3400" <= word[:1] <= "\u9fff":
        return False
    (segment, tag), *_ = rjieba.tag(word, False)
    return segment == word and tag[0] in _FUNCTION_TAGS and tag != "eng"
