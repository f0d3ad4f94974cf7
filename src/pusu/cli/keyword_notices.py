"""The notices of `pusu keywords` for an input that is, or may be, a single document."""

from collections.abc import Iterator

from pusu.messages import Message
lazy from pusu.io.readers.lines import LineReader
lazy from pusu.tfidf import TfIdf
lazy from pusu.tfidf.corpus import DocumentColumn

_MAX_ARTICLE_BYTES = 2**18


def iterate_keyword_notices(tfidf: TfIdf, documents: DocumentColumn, document_count: int, top: int) -> Iterator[str]:
    source = documents.dataset.source
    if document_count == 1 and tfidf.idf == "smooth":
        yield Message(
            "with one document every weight is 0, so the words are ranked by frequency. --idf sklearn shows it."
        )
    elif document_count > 1 and isinstance(source, LineReader) and source.size <= _MAX_ARTICLE_BYTES:
        batches = (documents.get_texts(task.encode_batch()) for task in documents.iterate_tasks())
        text = "\n".join(line for texts in batches for line in texts.list_texts())
        article_tfidf = TfIdf(**tfidf.get_params()).set_params(idf="sklearn").fit([text])
        if words := ", ".join(word for word, _ in article_tfidf.keywords(text, top)):
            yield Message(
                t"each line of {source.name} was read as a document. The keywords of the whole file are: {words}.\n"
                t"To read whole files as documents, name their directory."
            )
