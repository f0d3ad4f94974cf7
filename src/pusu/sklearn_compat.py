"""scikit-learn's estimator API. Importing scikit-learn takes seconds, so only the methods that it calls do so."""

import copy
import inspect
import sys
import warnings
from functools import cache
from typing import Any, Self

lazy import sklearn
lazy from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags, TransformerTags
lazy from sklearn.utils.metadata_routing import UNCHANGED, MetadataRequest

from pusu.errors import NotFittedError, OptionError

_METADATA = {"fit": ["sample_weight"], "partial_fit": ["classes", "sample_weight"], "score": ["sample_weight"]}


class Estimator:
    @classmethod
    def _get_default_parameters(cls) -> dict[str, Any]:
        parameters = inspect.signature(cls.__init__).parameters
        return {name: parameter.default for name, parameter in parameters.items() if name != "self"}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._get_default_parameters()}

    def set_params(self, **parameters: Any) -> Self:
        names = self._get_default_parameters()
        for name, value in parameters.items():
            if name not in names:
                raise OptionError(
                    t"Invalid parameter {name!r} for {type(self).__name__}.\nChoose from: {', '.join(names)}."
                )
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = self._get_default_parameters()
        arguments = (
            f"{name}={value!r}" for name, value in self.get_params().items() if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _create_not_fitted_error(self) -> NotFittedError:
        sklearn_class = _find_sklearn_exception("NotFittedError")
        error_class = NotFittedError if sklearn_class is None else _create_not_fitted_subclass(sklearn_class)
        return error_class(t"This {type(self).__name__} is not fitted yet.\nCall fit first.")

    def get_metadata_routing(self) -> Any:
        return MetadataRequest(owner=type(self).__name__)


class WeightedEstimator(Estimator):
    """An estimator that accepts `sample_weight`, which must be requested if metadata routing is enabled."""

    _metadata_request: Any  # sklearn.clone copies the attribute of this name

    def get_metadata_routing(self) -> Any:
        if hasattr(self, "_metadata_request"):
            return copy.deepcopy(self._metadata_request)
        request = super().get_metadata_routing()
        for method, names in _METADATA.items():
            for name in names:
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        return self._set_request("fit", aliases)

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        return self._set_request("partial_fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        return self._set_request("score", aliases)

    def _set_request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        if not sklearn.get_config()["enable_metadata_routing"]:
            raise RuntimeError("Metadata routing is off.\nCall sklearn.set_config(enable_metadata_routing=True).")
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in _METADATA[method]:
                raise TypeError(f"{method} has no parameter {name!r}.\nChoose from: {', '.join(_METADATA[method])}.")
            if alias != UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self


def create_classifier_tags(poor_score: bool = False, multi_label: bool = False, **inputs: bool) -> Any:
    classifier = ClassifierTags(poor_score=poor_score, multi_label=multi_label)
    return Tags("classifier", TargetTags(required=True), classifier_tags=classifier, input_tags=InputTags(**inputs))


def create_text_transformer_tags() -> Any:
    inputs = InputTags(two_d_array=False, string=True)
    return Tags(None, TargetTags(required=False), transformer_tags=TransformerTags([]), input_tags=inputs)


def warn_of_column_vector(y: Any) -> None:
    """scikit-learn requires a warning if `y` has shape (n, 1). Without scikit-learn, that shape is simply accepted."""
    category = _find_sklearn_exception("DataConversionWarning")
    if category is not None and getattr(y, "shape", ())[1:] == (1,):
        warnings.warn("A column-vector y was passed when a 1d array was expected. Pass y.ravel().", category, 4)


def _find_sklearn_exception(name: str) -> Any:
    """None unless the application has imported scikit-learn."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, None)


@cache
def _create_not_fitted_subclass(sklearn_class: type) -> type[NotFittedError]:
    """A subclass of both libraries' NotFittedError, which is pickled as pusu's."""
    namespace = {"__reduce__": lambda self: (NotFittedError, self.args)}
    return type("NotFittedError", (NotFittedError, sklearn_class), namespace)
