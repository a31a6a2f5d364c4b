#!/usr/bin/env bash
# Run modeseek on a real single-node SLURM, and compare the store with a local run's.
# Jobs have two cores each. It also tries a job cancelled from outside, and Ctrl-C.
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
export PATH="$checkout/.venv/bin:$PATH" SLURM_CONF="$scratch/slurm.conf" PYTHONPATH="$checkout/pipeline:$checkout/tests"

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
mkdir credentials
slurm=(--config "$checkout/configs/slurm.toml" --set cluster.interface=lo --set cluster.workers=2
    --set cluster.cores=2 --set cluster.memory=2GB --set cluster.credentials_folder=credentials)

wait_for_images() {
    timeout 300 bash -c "until [ \$(find slurm.zarr/images -mindepth 3 -maxdepth 3 -name zarr.json | wc -l) -ge $1 ]
        do sleep 0.5; done 2> /dev/null"
}
require_nothing_left() {
    [ -z "$(squeue --noheader --states=PENDING,RUNNING)" ]
    [ -z "$(ls -A credentials)" ]
}

modeseek run images -o refused.zarr "${slurm[@]}" --set cluster.queue=none 2> refusal && exit 1
grep -i "invalid partition" refusal

# A job is cancelled from outside and another takes over. Then comes Ctrl-C.
modeseek run images -o slurm.zarr "${slurm[@]}" &
driver=$!
wait_for_images 2
scancel --name modeseek
wait_for_images 12
kill -INT "$driver"
code=0
wait "$driver" || code=$?
[ "$code" = 130 ]
require_nothing_left
echo "SLURM: a cancelled job was replaced, and Ctrl-C gave exit code 130 and left no job."
rm slurm-*.out

# Jobs this short end in the middle of the run, so others must take over.
modeseek run images -o slurm.zarr "${slurm[@]}" --set cluster.walltime=00:00:15
require_nothing_left
jobs=$(find . -name 'slurm-*.out' | wc -l)
[ "$jobs" -gt 1 ]
modeseek run images -o local.zarr
python -c "import helpers; helpers.assert_same_stores('slurm.zarr', 'local.zarr')"
echo "SLURM: $jobs jobs of two cores gave the same arrays as a local run, and none is left."
