# make -j 8 -f per-case.mk REF=labels PRED=predictions
REF ?= sample_data/ref
PRED ?= sample_data/pred
OUT ?= results/make-per-case
# Name the labels: a single case cannot tell a missed label from a mix-up of values.
LABELS ?= --binary

CASES := $(patsubst $(REF)/%.nii.gz,%,$(wildcard $(REF)/*.nii.gz))

.DELETE_ON_ERROR:

$(OUT)/summary.csv: $(REF) $(CASES:%=$(OUT)/each/%/summary.csv)
	segeval summarize $(CASES:%=$(OUT)/each/%) --expect $(REF) -o $(OUT)

$(OUT)/each/%/summary.csv: $(REF)/%.nii.gz $(PRED)/%.nii.gz
	segeval evaluate -r $< -p $(word 2,$^) -o $(@D) $(LABELS) --quiet
