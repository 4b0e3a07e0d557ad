from segeval.metrics.families.overlap import case_confusion as case_confusion
