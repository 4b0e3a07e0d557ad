#!/usr/bin/env bash
# Run a command beside a single-node Slurm: unshare --net with_slurm.sh STATE_FOLDER COMMAND...
# The network namespace holds only loopback, so nothing can be reached, or reach in.
set -euo pipefail
state=$1
shift
host=$(hostname -s)
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm's address look-ups fail with 127.0.0.1 alone

mkdir -p "$state/spool" "$state/saved"
(umask 077 && head -c 128 /dev/urandom >"$state/key")
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation=$state/saved
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=all Nodes=ALL Default=YES State=UP
EOF

trap 'scancel --user=root; kill $(jobs -p); wait' EXIT
munged --foreground --force --key-file="$state/key" --socket="$state/munge.socket" \
    --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" 2>"$state/munged.log" &
sleep 1
slurmctld -D -c 2>"$state/slurmctld.log" &
slurmd -D 2>"$state/slurmd.log" &
timeout 60 bash -c 'until sinfo --noheader 2>/dev/null | grep -q idle; do sleep 0.2; done'
timeout 300 "$@"
