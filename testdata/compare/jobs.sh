#!/bin/sh
# Runs the jobs behind the files in this folder, on a new cluster of two nodes, with testdata/workload on PATH.
#
# sacct-VERSION.txt is what that version's sacct then printed with jobacct_gather/cgroup, for the arguments that
# acctd compare gives it, and sacct-22.05-linux.txt is the same with jobacct_gather/linux.
# tasks.jsonl is "acctd tasks --json" after the same jobs under Slurm 22.05 with acctd's plugin.
# Each job has the same id in all of them.
set -eu
run() { srun --mem=1G "$@"; }
often=--acctg-freq=task=1
run workload anon=200                                                   # 1: over before the first poll
run --acctg-freq=task=4 workload anon=50 hold=4500 anon=200 free        # 2: a spike after the last poll
run $often workload anon=20 file=200 hold=2500                          # 3: page cache
# shellcheck disable=SC2016 # the tasks' shells expand it
run -n2 sh -c '[ $SLURM_PROCID = 1 ] && exec sleep 5; workload burn=3000 hold=60000 >/dev/null 2>&1 &' # 4: leftovers
run $often -N2 -n4 workload anon=100 rank=3 anon=100 burn=500 hold=2500 # 5: steady, on two nodes
sbatch --wait --array=1 -o /dev/null --wrap "srun $often workload anon=64 hold=2500" # 6_1
run workload scratch=100                                                # 7: writes between two polls
run $often workload anon=20 shm=100 hold=2500                           # 8: shared memory
run $often workload anon=100 crowd=4,0 hold=2500 join                   # 9: five processes with the same pages
