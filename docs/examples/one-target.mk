# make -f one-target.mk REF=labels PRED=predictions
REF ?= sample_data/ref
PRED ?= sample_data/pred
OUT ?= results/make
REQUIRE ?= dice>=0.3

.DELETE_ON_ERROR:

# The folders are prerequisites too: their timestamps change when a file is added or removed.
$(OUT)/summary.csv: $(REF) $(PRED) $(wildcard $(REF)/* $(PRED)/*)
	segeval evaluate -r $(REF) -p $(PRED) -o $(OUT) --require '$(REQUIRE)'
