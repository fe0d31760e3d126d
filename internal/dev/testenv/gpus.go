package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var (
	buildHelper = sync.OnceValues(func() (string, error) {
		return build("acctd-nvml", "go", "build", "-buildvcs=false", "-o", outputMark, "./cmd/acctd-nvml")
	})
	buildNVML = sync.OnceValues(func() (string, error) {
		return build("libnvidia-ml.so.1", "cc", "-O1", "-shared", "-fPIC", "-o", outputMark, "testdata/nvml/nvml.c")
	})
	buildGPULoad = sync.OnceValues(func() (string, error) {
		return build("gpuload", "go", "build", "-buildvcs=false", "-o", outputMark, "./internal/dev/gpuload")
	})
)

// NVMLHelper returns the path of acctd-nvml, which lies beside [Acctd].
func NVMLHelper(tb testing.TB) string { return program(tb, "acctd-nvml", buildHelper) }

// GPULoad returns the path of the program whose use of a real GPU is known.
func GPULoad(tb testing.TB) string { return program(tb, "gpuload", buildGPULoad) }

// Devices is a directory that stands for a node's /sys, /dev and /proc.
type Devices struct {
	testing.TB
	Root string
}

// NewDevices returns an empty one, which acctd takes for the node's until the test ends.
func NewDevices(tb testing.TB) Devices {
	d := Devices{tb, tb.TempDir()}
	tb.Setenv("ACCTD_DEVICE_ROOT", d.Root)
	return d
}

// Write replaces a file at once.
func (d Devices) Write(path, format string, args ...any) {
	path = filepath.Join(d.Root, path)
	check(d, os.MkdirAll(filepath.Dir(path), 0o755))
	writeFile(d, d.Root+"/.new", fmt.Appendf(nil, format+"\n", args...))
	check(d, os.Rename(d.Root+"/.new", path))
}

// FakeNVIDIA has the helper load the library of testdata/nvml, and returns the helper's path.
func (d Devices) FakeNVIDIA() string {
	NeedProgram(d, "cc")
	d.Setenv("LD_LIBRARY_PATH", filepath.Dir(program(d, "libnvidia-ml.so.1", buildNVML)))
	d.Setenv("FAKE_NVML", filepath.Join(d.Root, "nvml"))
	d.Write("dev/nvidiactl", "")
	d.Write("nvml", "")
	return NVMLHelper(d)
}

// Play adds lines to what that library plays.
func (d Devices) Play(format string, args ...any) {
	file, err := os.OpenFile(filepath.Join(d.Root, "nvml"), os.O_APPEND|os.O_WRONLY, 0)
	check(d, err)
	defer file.Close()
	_, err = fmt.Fprintf(file, format+"\n", args...)
	check(d, err)
}
