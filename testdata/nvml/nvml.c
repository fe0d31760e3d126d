// A stand-in for libnvidia-ml.so.1. It plays what the file that FAKE_NVML names says, and later lines replace earlier ones:
//
//   gpu INDEX KEY VALUE                           KEY is one of the keys below
//   proc INDEX PID BYTES PERCENT PEAK START STATE STATE is live, mps, gone, or real to go by the process of that pid
//
// With -include nvml.h it takes NVIDIA's types, and the compiler checks its functions against NVIDIA's.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef unsigned long long u64;

#ifndef NVML_API_VERSION
typedef int nvmlReturn_t, nvmlEnableState_t;
typedef struct { void *handle; } nvmlDevice_t;
typedef struct { unsigned pid; u64 usedGpuMemory; unsigned gpuInstanceId, computeInstanceId; } nvmlProcessInfo_v2_t;
typedef struct { unsigned pid; u64 timeStamp; unsigned smUtil, memUtil, encUtil, decUtil; } nvmlProcessUtilizationSample_t;
typedef struct { unsigned gpuUtilization, memoryUtilization; u64 maxMemoryUsage, time, startTime; unsigned isRunning, reserved[5]; } nvmlAccountingStats_t;
typedef struct { u64 total, free, used; } nvmlMemory_t;
typedef struct { unsigned fieldId, scopeId; long long timestamp, latencyUsec; int valueType; nvmlReturn_t nvmlReturn; union { u64 ullVal; } value; } nvmlFieldValue_t;
#endif

enum { UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7 };
enum key { INIT, ACCOUNTING, MIG, ERROR, HANG, DIE, GROW, ENERGY, THROTTLED, UNOWNED, ENERGY_IS_CALLS, KEYS };
static const char *const keys[] = {"init", "accounting", "mig", "error", "hang", "die", "grow", "energy", "throttled", "unowned", "energy_is_calls"};

static struct gpu { long long is[KEYS]; } gpus[16];
static struct process { long long gpu, pid, bytes, percent, peak, start; char state[8]; } processes[1024];
static unsigned gpu_count, process_count, calls;

static void load(void) {
	static off_t size;
	struct stat file;
	if (stat(getenv("FAKE_NVML"), &file) || file.st_size == size) return;
	size = file.st_size;
	FILE *in = fopen(getenv("FAKE_NVML"), "r");
	for (char line[200], key[20]; fgets(line, sizeof line, in);) {
		struct process p;
		unsigned at = 0;
		if (sscanf(line, "gpu %u %19s %lld", &at, key, &p.bytes) == 3) {
			if (at >= gpu_count) gpu_count = at + 1;
			for (int k = 0; k < KEYS; k++)
				if (!strcmp(key, keys[k])) gpus[at].is[k] = p.bytes;
		} else if (sscanf(line, "proc %lld %lld %lld %lld %lld %lld %7s", &p.gpu, &p.pid, &p.bytes, &p.percent, &p.peak, &p.start, p.state) == 7) {
			while (at < process_count && (processes[at].pid != p.pid || processes[at].gpu != p.gpu || processes[at].start != p.start)) at++;
			processes[at] = p;
			if (at == process_count) process_count++;
		}
	}
	fclose(in);
}

static struct gpu *of(nvmlDevice_t device) { return calls++, (struct gpu *)device.handle; }
static int runs(const struct process *p) { return p->state[0] == 'r' ? kill(p->pid, 0) == 0 : p->state[0] != 'g'; }
#define EACH(p, device) for (struct process *p = processes; p < processes + process_count; p++) if (&gpus[p->gpu] == (struct gpu *)(device).handle)

nvmlReturn_t nvmlInit_v2(void) { return load(), gpus[0].is[INIT]; }
nvmlReturn_t nvmlShutdown(void) { return 0; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return *count = gpu_count, 0; }
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) { return device->handle = (void *)&gpus[index], 0; }
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) { return snprintf(uuid, size, "GPU-%d", (int)(of(device) - gpus)), 0; }
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *now, unsigned *next) { return *now = *next = of(device)->is[MIG], 0; }
nvmlReturn_t nvmlDeviceGetAccountingMode(nvmlDevice_t device, nvmlEnableState_t *mode) { return *mode = of(device)->is[ACCOUNTING], 0; }

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, u64 *millijoules) {
	struct gpu *gpu = of(device);
	*millijoules = gpu->is[ENERGY_IS_CALLS] ? calls : gpu->is[ENERGY];
	return 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
	*memory = (nvmlMemory_t){.total = 16ULL << 30, .used = of(device)->is[UNOWNED]};
	EACH(p, device) if (runs(p) && p->bytes > 0) memory->used += p->bytes;
	return 0;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
	u64 ns = of(device)->is[THROTTLED];
	for (int i = 0; i < count; i++) {
		fields[i].nvmlReturn = fields[i].fieldId == 74 ? 0 : UNSUPPORTED;
		fields[i].value.ullVal = fields[i].fieldId == 74 ? ns : 1ULL << 50;
	}
	return 0;
}

static nvmlReturn_t list(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *infos, int mps) {
	struct gpu *gpu = of(device);
	while (load(), gpu->is[HANG]) sleep(1000);
	if (gpu->is[DIE]) abort();
	if (gpu->is[ERROR]) return gpu->is[ERROR];
	if (!mps && gpu->is[GROW] > 0) return gpu->is[GROW]--, ++*count, TOO_SMALL;
	unsigned room = *count;
	*count = 0;
	EACH(p, device) if (runs(p) && (p->state[0] == 'm') == mps && (*count)++ < room)
		infos[*count - 1] = (nvmlProcessInfo_v2_t){p->pid, p->bytes, -1, -1};
	return *count > room ? TOO_SMALL : 0;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *infos) { return list(device, count, infos, 0); }
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *infos) { return list(device, count, infos, 0); }
nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *infos) { return list(device, count, infos, 1); }

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count, u64 seen) {
	if (of(device)->is[MIG]) return UNSUPPORTED;
	unsigned room = *count;
	*count = 0;
	EACH(p, device) if (runs(p) && p->percent && (*count)++ < room)
		samples[*count - 1] = (nvmlProcessUtilizationSample_t){.pid = p->pid, .timeStamp = seen + 1, .smUtil = p->percent};
	return *count > room ? TOO_SMALL : *count ? 0 : NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetAccountingPids(nvmlDevice_t device, unsigned *count, unsigned *pids) {
	unsigned room = *count;
	*count = 0;
	of(device);
	EACH(p, device) if ((*count)++ < room) pids[*count - 1] = p->pid;
	return *count > room ? TOO_SMALL : 0;
}

// As the driver does, it finds an earlier process with the pid first. Each has been active for a second.
nvmlReturn_t nvmlDeviceGetAccountingStats(nvmlDevice_t device, unsigned pid, nvmlAccountingStats_t *stats) {
	of(device);
	EACH(p, device) if (p->pid == pid) {
		*stats = (nvmlAccountingStats_t){
			.gpuUtilization = p->percent, .maxMemoryUsage = p->peak, .time = runs(p) ? 0 : 1000, .startTime = p->start, .isRunning = runs(p)};
		return 0;
	}
	return NOT_FOUND;
}
