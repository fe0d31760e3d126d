// SPDX-License-Identifier: GPL-2.0-or-later
// Joins a job's extern step by the calls that pam_slurm_adopt makes, then runs a command.
//
// Usage: adopt SLURMD_SPOOL NODE JOB COMMAND [ARG...]
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include <slurm/slurm.h>

int stepd_connect(const char *spool, const char *node, slurm_step_id_t *step, uint16_t *protocol);
int stepd_add_extern_pid(int fd, uint16_t protocol, pid_t pid);

int main(int argc, char **argv) {
	if (argc < 5) errx(2, "usage: adopt SLURMD_SPOOL NODE JOB COMMAND [ARG...]");
	slurm_init(NULL);
	slurm_step_id_t step = {.job_id = (uint32_t)atoi(argv[3]), .step_id = SLURM_EXTERN_CONT, .step_het_comp = NO_VAL};
	uint16_t protocol;
	int fd = stepd_connect(argv[1], argv[2], &step, &protocol);
	if (fd < 0 || stepd_add_extern_pid(fd, protocol, getpid()) != 0) errx(1, "slurmstepd did not adopt us");
	close(fd);
	execvp(argv[4], argv + 4);
	err(127, "%s", argv[4]);
}
