// Command gpuload uses the first NVIDIA GPU in a known way, by its rank. It needs only the driver.
//
// Rank r holds (r+1) times 256 MiB for ten seconds. Rank 2 takes 1 GiB more for 100 ms, and rank 3 keeps the GPU busy
// for half of the time. Each then prints its rank, its busy microseconds, and the MiB that nvidia-smi gave it.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

// spin runs for 10 ms by the device's clock.
const spin = `.version 6.0
.target sm_50
.address_size 64
.visible .entry spin() {
	.reg .u64 until, now;
	.reg .pred early;
	mov.u64 until, %globaltimer;
	add.u64 until, until, 10000000;
again:
	mov.u64 now, %globaltimer;
	setp.lt.u64 early, now, until;
	@early bra again;
	ret;
}` + "\x00"

type driver uintptr

//go:uintptrescapes
func (d driver) call(name string, args ...uintptr) {
	function, err := purego.Dlsym(uintptr(d), name)
	if err != nil {
		log.Fatal(err)
	}
	if result, _, _ := purego.SyscallN(function, args...); uint32(result) != 0 {
		log.Fatalf("%s: CUDA's error %d", name, uint32(result))
	}
}

func main() {
	runtime.LockOSThread() // a context belongs to a thread
	library, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW)
	if err != nil {
		log.Fatal(err)
	}
	rank, _ := strconv.Atoi(os.Getenv("ACCTD_RANK"))
	cuda := driver(library)
	var context, module, kernel, held, spike uintptr
	cuda.call("cuInit", 0)
	cuda.call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&context)), 0)
	cuda.call("cuCtxSetCurrent", context)
	cuda.call("cuModuleLoadData", uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(unsafe.StringData(spin))))
	cuda.call("cuModuleGetFunction", uintptr(unsafe.Pointer(&kernel)), module, uintptr(unsafe.Pointer(unsafe.StringData("spin\x00"))))
	cuda.call("cuMemAlloc_v2", uintptr(unsafe.Pointer(&held)), uintptr(rank+1)<<28)
	if rank == 2 {
		cuda.call("cuMemAlloc_v2", uintptr(unsafe.Pointer(&spike)), 1<<30)
		time.Sleep(100 * time.Millisecond)
		cuda.call("cuMemFree_v2", spike)
	}
	var busy time.Duration
	for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(10 * time.Millisecond) {
		if rank == 3 {
			cuda.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
			cuda.call("cuCtxSynchronize")
			busy += 10 * time.Millisecond
		}
	}
	apps, _ := exec.Command("nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits").Output()
	own := regexp.MustCompile(fmt.Sprintf(`(?m)^%d, (\d+)`, os.Getpid())).FindSubmatch(apps)
	if own == nil {
		log.Fatalf("nvidia-smi does not list pid %d, as in a PID namespace:\n%s", os.Getpid(), apps)
	}
	fmt.Printf("%d %d %s\n", rank, busy.Microseconds(), own[1])
}
