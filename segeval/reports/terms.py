"""The words of the field that a page uses, each with its meaning."""

import re

from segeval.metrics.registry import catalogue
from segeval.reports.display import Page

_TERMS = {
    "Lesioned": "The reference has the label in this image.",
    "Lesion-free": "The reference does not have the label in this image.",
    "Clean": "A lesion-free image in which nothing was predicted.",
    "False alarm": "A lesion-free image in which something was predicted.",
    "Missed entirely": "An image whose reference has the label, and whose prediction does not overlap it at all.",
    "Resampled": "The mask had another grid than the reference, and was moved onto the reference's grid.",
    "95% interval": "The range of values for the whole population that these cases are compatible with.",
    "Quartiles": "The middle half of the values lies between them.",
    "Limits of agreement": "About 95% of the images' volume errors lie between them.",
    "Limit of agreement": "About 95% of the errors lie between the lower and the upper limit.",
    "ICC": "Intraclass correlation: how well volumes agree in absolute terms. 1 is perfect agreement.",
    "Kappa": "Agreement beyond chance on whether there is a lesion. 1 is perfect agreement, and 0 is chance.",
    "Sensitivity": "The proportion of lesioned images, or of lesions, that were found.",
    "Specificity": "The proportion of lesion-free images that are clean.",
    "PPV": "Positive predictive value: the proportion of images with a prediction that are lesioned.",
    "NPV": "Negative predictive value: the proportion of images without a prediction that are lesion-free.",
    "AUROC": "The chance that a lesioned image gets a higher value than a lesion-free one.",
    "FROC": "The proportion of lesions found, against the false lesions per image.",
    "Average precision": "The precision of the predicted lesions, averaged over all levels of recall.",
    "Holm": "A correction of p values for the number of tests.",
    "Non-inferior": "The whole interval of the difference lies above minus the margin.",
    "Consensus": "The one mask that the raters' masks were combined into.",
    "95% distance": "95% of the raters' surfaces lie within this distance of each other.",
    "Untouched": "An image whose automatic mask needed no edit.",
    "Reshape": "An edit that changed a lesion's outline.",
    "Relabel": "An edit that gave a lesion another label.",
    "Elongation": "A lesion's length divided by its width.",
    "Off centre": "A lesion's distance from the centre of the image.",
    "Outlier score": "The distance from the label's median, in robust standard deviations.",
}


def page_terms(page: Page) -> dict[str, str]:
    """Those in its tables, notices and captions, in alphabetical order."""
    texts = [notice.text for notice in page.notices]
    texts += (notice.text for panel in page.panels for notice in panel.notices)
    texts += (f"{plot.title} {plot.caption}" for plot in page.plots)
    cells = {name for listing in (page.listing, page.lesions) if listing for name in listing.header}
    cells.update(cell for row in page.listing.rows for cell in row[1 : page.listing.text_columns])
    for sheet in page.sheets:
        texts.append(sheet.note)
        cells.update(cell.text for row in (sheet.header, *sheet.rows) for cell in row)
    text = "\n".join((*texts, *cells)).lower()
    terms = {term: meaning for term, meaning in _TERMS.items() if re.search(rf"\b{re.escape(term.lower())}\b", text)}
    metrics = (metric for metric in catalogue().values() if cells & {metric.title, metric.mean_title})
    terms |= {metric.title: metric.definition for metric in metrics}
    return dict(sorted(terms.items(), key=lambda term: term[0].lower()))
