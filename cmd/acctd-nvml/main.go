// Command acctd-nvml reads NVIDIA's GPUs for acctd, which starts it. It answers each line of its input with one line,
// and exits at the end of its input. It is a program apart so that acctd stays static, and can outlive a driver that hangs.
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/internal/base/devices/nvml"
)

func main() {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, "acctd-nvml: acctd starts this helper by itself; try 'acctd doctor'")
		os.Exit(2)
	}
	var reader nvml.Reader
	defer reader.Close()
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for request := (gpu.Request{}); in.Decode(&request) == nil; {
		devices, err := reader.Read(request)
		reply := gpu.Reply{Devices: devices}
		if err != nil {
			reply.Error = err.Error()
		}
		if out.Encode(reply) != nil {
			return
		}
	}
}
