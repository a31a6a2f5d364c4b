#!/usr/bin/env bash
# Run modeseek on a real single-node SLURM, and compare the store with a local run's.
# Needs root, `make lint` for the environment, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
# Everything runs in namespaces of its own, with only a loopback interface, and ends with this script.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
if [ "${1:-}" != inside ]; then
    exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" inside
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # getaddrinfo gives SLURM nothing while 127.0.0.1 is the only address
hostname localhost
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"
export PATH="$checkout/.venv/bin:$PATH" SLURM_CONF="$scratch/slurm.conf" PYTHONPATH="$checkout/tests"

mungekey --create --keyfile munge.key
munged --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
    --pid-file "$scratch/munge.pid" --log-file "$scratch/munge.log" --seed-file "$scratch/munge.seed"
mkdir state spool
cat > slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
SlurmctldLogFile=$scratch/slurmctld.log
SlurmdLogFile=$scratch/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=localhost CPUs=2 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
slurmctld
slurmd
timeout 60 bash -c 'until sinfo --noheader | grep -q idle; do sleep 1; done' || { tail slurm*.log; exit 1; }

python -c "import helpers, pathlib; helpers.write_images(pathlib.Path('images'), 140, (500, 700))"
slurm=(--config "$checkout/configs/slurm.toml" --set cluster.interface=lo --set cluster.workers=2
    --set cluster.cores=1 --set cluster.memory=2GB)
modeseek run images -o refused.zarr "${slurm[@]}" --set cluster.queue=none 2> refusal && exit 1
grep -i "invalid partition" refusal
# Jobs this short end in the middle of the run, so others must take over.
modeseek run images -o slurm.zarr "${slurm[@]}" --set cluster.walltime=00:00:20
timeout 60 bash -c 'while squeue --noheader | grep -q .; do sleep 1; done'
jobs=$(find . -name 'slurm-*.out' | wc -l)
[ "$jobs" -gt 2 ]
modeseek run images -o local.zarr
python -c "import helpers; helpers.assert_same_stores('slurm.zarr', 'local.zarr')"
echo "SLURM: $jobs jobs gave the same arrays as a local run, and none is left."
