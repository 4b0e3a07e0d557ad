"""Speed and memory beside other tools, measured in one run. Start each as `python -m benchmarks.NAME`."""
