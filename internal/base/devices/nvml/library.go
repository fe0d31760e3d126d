// Package nvml reads NVIDIA's GPUs through the driver's library. Only acctd-nvml may import it, since it makes a
// program dynamic.
package nvml

import (
	"fmt"
	"math"

	"github.com/ebitengine/purego"

	"github.com/acctd/acctd/record"
)

// code is what every function returns.
type code int32

const (
	success         code = 0
	notSupported    code = 3
	noPermission    code = 4
	notFound        code = 6
	tooSmall        code = 7
	noDriver        code = 9
	noFunction      code = 13
	gpuLost         code = 15
	needsReset      code = 16
	blocked         code = 17
	versionMismatch code = 18
)

func (c code) Error() string {
	texts := map[code]string{
		notSupported: "the device does not support it", noPermission: "permission denied", noDriver: "the driver is not loaded",
		noFunction: "the driver is too old", gpuLost: "the GPU is lost", needsReset: "the GPU needs a reset",
		blocked: "access to the device is blocked", versionMismatch: "the library and the loaded driver differ in version",
	}
	if text, has := texts[c]; has {
		return text
	}
	return fmt.Sprintf("NVML's error %d", int32(c))
}

// These are laid out as in nvml.h, and a test compares them with it.
type (
	processInfo struct {
		pid                          uint32
		usedGpuMemory                uint64
		gpuInstanceID, computeInstID uint32
	}
	utilizationSample struct {
		pid                               uint32
		timeStamp                         uint64
		smUtil, memUtil, encUtil, decUtil uint32
	}
	accountingStats struct {
		gpuUtilization, memoryUtilization uint32
		maxMemoryUsage, time, startTime   uint64
		isRunning                         uint32
		_                                 [5]uint32
	}
	memoryInfo struct{ total, free, used uint64 }
	//nolint:unused // a test compares each field with the header
	fieldValue struct {
		fieldID, scopeID       uint32
		timestamp, latencyUsec int64
		valueType              uint32
		nvmlReturn             code
		value                  uint64
	}
)

// The fields that count the nanoseconds for which a GPU was slowed down.
const (
	fieldPowerCap        = 74
	fieldSoftwareThermal = 269
	fieldHardwareThermal = 270
	fieldPowerBrake      = 271
)

// function is the address of one, or 0 if the library lacks it.
type function uintptr

//go:uintptrescapes
func (f function) call(args ...uintptr) code {
	if f == 0 {
		return noFunction
	}
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return code(result)
}

type library struct {
	init, shutdown, count, handle, uuid, memory, energy, fields, migMode function
	compute, graphics, mps, utilization                                  function
	accountingMode, accountingPIDs, accountingStats                      function
}

func load() (*library, error) {
	handle, err := purego.Dlopen("libnvidia-ml.so.1", purego.RTLD_NOW)
	if err != nil {
		return nil, err
	}
	find := func(name string) function {
		address, _ := purego.Dlsym(handle, "nvml"+name)
		return function(address)
	}
	return &library{
		init: find("Init_v2"), shutdown: find("Shutdown"), count: find("DeviceGetCount_v2"), handle: find("DeviceGetHandleByIndex_v2"),
		uuid: find("DeviceGetUUID"), memory: find("DeviceGetMemoryInfo"), energy: find("DeviceGetTotalEnergyConsumption"),
		fields: find("DeviceGetFieldValues"), migMode: find("DeviceGetMigMode"),
		// Some drivers of the series 535 write longer entries from _v3, and some lack it.
		compute: find("DeviceGetComputeRunningProcesses_v2"), graphics: find("DeviceGetGraphicsRunningProcesses_v2"),
		mps: find("DeviceGetMPSComputeRunningProcesses_v2"), utilization: find("DeviceGetProcessUtilization"),
		accountingMode: find("DeviceGetAccountingMode"), accountingPIDs: find("DeviceGetAccountingPids"),
		accountingStats: find("DeviceGetAccountingStats"),
	}, nil
}

// list has the library fill a buffer, which it enlarges. A list can grow between two calls.
func list[T any](buffer *[]T, fill func(first *T, count *uint32) code) ([]T, code) {
	const tries, longest = 6, 1 << 20
	count := uint32(0)
	for range tries {
		if want := int(min(count, longest)); len(*buffer) == 0 || want > 0 {
			*buffer = make([]T, max(2*want, 2*len(*buffer), 64))
		}
		count = uint32(len(*buffer))
		switch result := fill(&(*buffer)[0], &count); result {
		case success:
			return (*buffer)[:min(int(count), len(*buffer))], success
		case tooSmall:
			count = max(count, 1)
		default:
			return nil, result
		}
	}
	return nil, tooSmall
}

// amount is unknown for the library's marker of that, which is all ones.
func amount(value uint64, result code) record.Int {
	if result != success || value > math.MaxInt64 {
		return record.Int{}
	}
	return record.Known(int64(value))
}
