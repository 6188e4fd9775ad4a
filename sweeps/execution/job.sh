#!/bin/bash
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
{% for option in options %}
#SBATCH {{ option }}
{% endfor %}

{{ command }} &
sweep_pid=$!

# USR1 arrives two minutes before the time limit. On TERM, each stage saves its last epoch.
trap 'is_near_time_limit=1; kill -TERM $sweep_pid' USR1
trap 'kill -TERM $sweep_pid' TERM
wait $sweep_pid
status=$?
while kill -0 $sweep_pid 2>/dev/null; do
  wait $sweep_pid
  status=$?
done
trap - USR1 TERM

# Limit the number of restarts, as one epoch may take longer than the time limit.
if [[ ${is_near_time_limit:-} && $status -gt 128 && ${SLURM_RESTART_COUNT:-0} -lt 100 ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
