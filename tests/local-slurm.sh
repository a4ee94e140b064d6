#!/usr/bin/env bash
# A one-node Slurm on the loopback address, with all its files in one folder. It needs root, slurm-wlm and munge.
#   tests/local-slurm.sh start FOLDER     then: export SLURM_CONF=FOLDER/slurm.conf
#   tests/local-slurm.sh stop FOLDER
set -euo pipefail
folder=$(realpath -m "${2:?usage: $0 start|stop FOLDER}")
export SLURM_CONF=$folder/slurm.conf

if [ "$1" = stop ]; then
  timeout 10 scancel --user=root || true
  for daemon in slurmd slurmctld munged; do
    [ ! -s "$folder/$daemon.pid" ] || kill "$(cat "$folder/$daemon.pid")" || true
  done
  exit
fi

free_port() {
  python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}
mkdir -p "$folder/state" "$folder/spool"
(umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
cat >"$SLURM_CONF" <<CONF
ClusterName=her
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,bf_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=local Nodes=localhost Default=YES
CONF
echo CgroupPlugin=cgroup/v1 >"$folder/cgroup.conf" # version 2 would need systemd

munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" --pid-file="$folder/munged.pid" \
  --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"
# The daemons listen at the address of their host's name, so they get a name of their own.
unshare --uts sh -c 'hostname localhost && slurmctld && slurmd'
for _ in $(seq 60); do
  [ "$(sinfo --noheader --format=%T 2>/dev/null)" != idle ] || exit 0
  sleep 0.5
done
echo "Slurm did not start:" >&2
tail "$folder"/slurm*.log >&2
exit 1
