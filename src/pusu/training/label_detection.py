"""Whether a new model has several labels a row. Single-label data is still sampled only once."""

from pusu.data.label_sets import LabelFormat, detect_label_format
from pusu.data.labels import ClassCountError, MultiLabelError
from pusu.data.sampling import Sample
from pusu.errors import OptionError
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter
from pusu.training.counting import Backend
from pusu.training.settings import FitSettings

_NO_SEPARATOR = ("", "none")


def draw_labelled_sample(backend: Backend, size: int, settings: FitSettings) -> Sample:
    """A sample, after which `backend.dataset` reads its labels as the model will."""
    dataset, separator = backend.dataset, settings.label_separator
    if not isinstance(separator, str | None):
        raise OptionError(t'{Parameter("label_separator")} cannot be {separator!r}.\nGive a text, or "none".')
    if separator and separator not in _NO_SEPARATOR and not dataset.label_format:
        dataset.label_format = LabelFormat(separator=separator)
    if settings.template_model:
        dataset.adopt_label_format(settings.template_model.schema)
    if dataset.label_format or settings.template_model:
        return backend.draw_sample(size, stratified=not dataset.label_format)
    try:
        sample = backend.draw_sample(size, stratified=True)
        if separator is not None or not (label_format := detect_label_format(sample.classes)):
            return sample
    except MultiLabelError:
        label_format = LabelFormat()
    except ClassCountError as error:  # there may be far more combinations than labels
        if separator is not None or not (label_format := detect_label_format(error.labels)):
            raise
    dataset.label_format = label_format
    if label_format.separator:
        dataset.notify(
            Message(
                t"the target has several labels a row, separated by {quote_value(label_format.separator)}.\n"
                t"If each cell is one label, use {Parameter('label_separator', 'none')}."
            )
        )
    return backend.draw_sample(size, stratified=False)
