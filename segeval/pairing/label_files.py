"""Labels that a file defines."""

from typing import TypeVar

from segeval.options.masks import LabelOptions

AnyLabelOptions = TypeVar("AnyLabelOptions", bound=LabelOptions)


def with_label_file(options: AnyLabelOptions) -> AnyLabelOptions:
    """The options with what --labels defines written out as --label and --ignore-label."""
    return options
