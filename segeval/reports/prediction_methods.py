"""Sentences of the methods paragraph on what was done to the predictions."""

from collections.abc import Iterator

from segeval.options.settings import Settings


def prediction_sentences(settings: Settings) -> Iterator[str]:
    options = settings.prediction
    if options.probabilities:
        decided = ", and its masks decided the foreground" if settings.reading.threshold is None else ""
        yield f"Probabilities were those that nnU-Net saved{decided}."
    if options.remove_below_ml:
        yield f"Predicted lesions smaller than {options.remove_below_ml:g} mL were removed before scoring."
    if options.keep_largest:
        yield "Only the largest predicted lesion of each label was kept."
    if options.invalid == "worst":
        yield "Any prediction with an invalid file, geometry or values was given the worst result."
