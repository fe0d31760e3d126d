// SPDX-License-Identifier: GPL-2.0-or-later
// Stands in for the energy, filesystem and GPU plugins, whose hardware a test machine lacks.
#include <slurm/slurmdb.h>

#include "abi.h"

const char plugin_name[] = "Mock counters";
const char plugin_type[] = TYPE;
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

int assoc_mgr_find_tres_pos(slurmdb_tres_rec_t *tres, bool locked);

static int report(struct tres_counters *by_tres, char *type, char *name, uint64_t in, uint64_t out) {
	int at = assoc_mgr_find_tres_pos(&(slurmdb_tres_rec_t){.type = type, .name = name}, false);
	if (at >= 0) by_tres[at] = (struct tres_counters){.in = in, .out = out};
	return 0;
}

int acct_gather_filesystem_p_get_data(struct tres_counters *by_tres) {
	return report(by_tres, "fs", "lustre", 3 << 20, 5 << 20);
}

int gpu_p_usage_read(pid_t pid, struct tres_counters *by_tres) {
	return pid > 0 ? report(by_tres, "gres", "gpumem", 7 << 20, INFINITE64) : -1;
}

int acct_gather_energy_p_get_data(enum acct_energy_type kind, void *answer) {
	if (kind == ENERGY_DATA_NODE_ENERGY || kind == ENERGY_DATA_NODE_ENERGY_UP)
		*(acct_gather_energy_t *)answer = (acct_gather_energy_t){.consumed_energy = 420, .current_watts = 60};
	if (kind == ENERGY_DATA_SENSOR_CNT) *(uint16_t *)answer = 1;
	return 0;
}

#define NOTHING(name) \
	long name(void) { return 0; }
NOTHING(init)
NOTHING(fini)
NOTHING(acct_gather_energy_p_update_node_energy)
NOTHING(acct_gather_energy_p_set_data)
NOTHING(acct_gather_energy_p_conf_options)
NOTHING(acct_gather_energy_p_conf_set)
NOTHING(acct_gather_energy_p_conf_values)
NOTHING(acct_gather_filesystem_p_node_update)
NOTHING(acct_gather_filesystem_p_conf_options)
NOTHING(acct_gather_filesystem_p_conf_set)
NOTHING(acct_gather_filesystem_p_conf_values)
NOTHING(gpu_p_reconfig)
NOTHING(gpu_p_get_system_gpu_list)
NOTHING(gpu_p_step_hardware_init)
NOTHING(gpu_p_step_hardware_fini)
NOTHING(gpu_p_test_cpu_conv)
NOTHING(gpu_p_energy_read)
NOTHING(gpu_p_get_device_count)
