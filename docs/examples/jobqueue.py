"""Score a cohort on Dask workers that Slurm starts: python jobqueue.py REF PRED OUT [INTERFACE]"""

import sys

from dask_jobqueue import SLURMCluster

import segeval

ref, pred, out, *rest = sys.argv[1:]
interface = rest[0] if rest else None  # the network that the nodes share, such as ib0

with SLURMCluster(
    cores=1, memory="1GB", walltime="01:00:00", interface=interface, scheduler_options={"dashboard_address": None}
) as cluster:
    cluster.scale(jobs=2)
    result = segeval.evaluate(ref, pred, out=out, scheduler=cluster.scheduler_address)

print(result.summary.query("metric == 'dice'")[["label", "lesioned", "lesion_free"]])
