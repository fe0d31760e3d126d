// SPDX-License-Identifier: GPL-2.0-or-later
#include "stock.h"

#include <dlfcn.h>

#include "base.h"

static void *stock;

// Slurm's plugins lie beside its library, unless that is linked in. Ours is most often installed there too.
static void *open_stock(void) {
	const void *neighbours[] = {dlsym(RTLD_DEFAULT, "slurm_info"), &stock};
	for (size_t i = 0; i < COUNT(neighbours); i++) {
		char path[PATH_MAX];
		void *plugin = path_beside(neighbours[i], "jobacct_gather_cgroup.so", path) ? dlopen(path, RTLD_LAZY) : NULL;
		if (plugin) return plugin;
	}
	return NULL;
}

uint32_t stock_load(uint32_t built_for) {
	void *plugin = open_stock();
	const uint32_t *version = plugin ? dlsym(plugin, "plugin_version") : NULL;
	if (version && *version != built_for) {
		stock = plugin;
		return *version;
	}
	if (plugin) dlclose(plugin);
	return built_for;
}

bool stock_stands_in(void) { return stock != NULL; }

int stock_call(const char *name, uintptr_t first, uintptr_t second, uintptr_t third) {
	int (*function)(uintptr_t, uintptr_t, uintptr_t);
	*(void **)&function = dlsym(stock, name);
	return function ? function(first, second, third) : 0;
}
