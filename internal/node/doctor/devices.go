package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/acctd/acctd/internal/base/devices"
	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/internal/base/energy"
	"github.com/acctd/acctd/internal/base/sysfile"
	"github.com/acctd/acctd/internal/node/locate"
)

func checkDevices(context.Context, *locate.Locator) (results []Result) {
	for _, reader := range devices.Find(sysfile.Root(), "") {
		watchdog := time.AfterFunc(15*time.Second, reader.Close)
		all, err := reader.Read(gpu.Request{SinceUS: time.Now().UnixMicro()})
		watchdog.Stop()
		reader.Close()
		if err != nil {
			results = append(results, Result{
				Subject: "gpus", Detail: "not measured: " + err.Error(), Fix: "see that acctd-nvml is beside acctd, and that nvidia-smi works",
			})
		}
		for _, device := range all {
			results = append(results, describeGPU(&device))
		}
	}
	if zones := energy.Zones(sysfile.Root()); zones > 0 {
		results = append(results, Result{Subject: "energy", Detail: fmt.Sprintf("from RAPL; counters: %d", zones)})
	}
	return results
}

func describeGPU(device *gpu.Device) Result {
	result := Result{Subject: "gpu", Detail: device.UUID + ": peaks are sampled"}
	switch {
	case device.Problem != "":
		result.Detail, result.Fix = device.UUID+": not measured: "+device.Problem, "see what nvidia-smi says of it; under MIG, only root can read it"
	case device.Accounting:
		result.Detail = device.UUID + ": peaks are exact, from the driver's accounting"
	case device.CanAccount:
		result.Detail += ", so spikes and short processes are missed"
		result.Fix = "root may run nvidia-smi -am 1 at each boot, with persistence mode on; acctd never changes that setting"
	}
	return result
}
