package sampler

// sourceTypes lists every source of figures. A poll reads them in this order, so a source may use
// what those above it have found.
func sourceTypes() []sourceType {
	return []sourceType{
		{open: openProcesses, readZombie: readZombieSignals},
		{open: openPressure, whileIdle: true},
		{open: openRunDelay, readZombie: readZombieRunDelay, whileIdle: true},
		{open: openActivity},
		{open: openThrottling, whileIdle: true},
		{open: openOOMKills, onlyFull: true},
		{open: openCgroupMemory, onlyFull: true},
		{open: openProcfsMemory},
		{open: openNeededMemory, onlyFull: true},
		{open: openGPUs, whileIdle: true},
	}
}
