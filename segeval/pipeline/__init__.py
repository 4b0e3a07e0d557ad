"""The one runner: loading, missing masks, workers, shards, reuse, progress and failures."""
