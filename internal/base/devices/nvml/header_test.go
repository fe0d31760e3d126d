package nvml

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// The compiler compares our structures and numbers, and the functions of the library that the tests use, with NVIDIA's header.
func TestAgainstNVIDIAsHeader(t *testing.T) {
	header := os.Getenv("ACCTD_TEST_NVML_HEADER")
	testenv.Need(t, header != "", "the path of nvml.h in ACCTD_TEST_NVML_HEADER, which .ci/run test sets")
	source := "#include <stddef.h>\n"
	assert := func(expression string, want any) {
		source += fmt.Sprintf("_Static_assert(%s == %d, %[1]q);\n", expression, want)
	}
	spelling := strings.NewReplacer("computeInstID", "computeInstanceId", "ID", "Id")
	for name, ours := range map[string]reflect.Type{
		"nvmlProcessInfo_v2_t": reflect.TypeFor[processInfo](), "nvmlProcessUtilizationSample_t": reflect.TypeFor[utilizationSample](),
		"nvmlAccountingStats_t": reflect.TypeFor[accountingStats](), "nvmlMemory_t": reflect.TypeFor[memoryInfo](),
		"nvmlFieldValue_t": reflect.TypeFor[fieldValue](),
	} {
		assert("sizeof("+name+")", ours.Size())
		for field := range ours.Fields() {
			if field.Name != "_" {
				assert("offsetof("+name+", "+spelling.Replace(field.Name)+")", field.Offset)
				assert("sizeof((("+name+" *)0)->"+spelling.Replace(field.Name)+")", field.Type.Size())
			}
		}
	}
	for name, ours := range map[string]code{
		"NOT_SUPPORTED": notSupported, "NO_PERMISSION": noPermission, "NOT_FOUND": notFound, "INSUFFICIENT_SIZE": tooSmall,
		"DRIVER_NOT_LOADED": noDriver, "FUNCTION_NOT_FOUND": noFunction, "GPU_IS_LOST": gpuLost, "RESET_REQUIRED": needsReset,
		"OPERATING_SYSTEM": blocked, "LIB_RM_VERSION_MISMATCH": versionMismatch,
	} {
		assert("NVML_ERROR_"+name, int(ours))
	}
	for name, ours := range map[string]int{
		"SW_POWER_CAP": fieldPowerCap, "SW_THERM_SLOWDOWN": fieldSoftwareThermal, "HW_THERM_SLOWDOWN": fieldHardwareThermal,
		"HW_POWER_BRAKE_SLOWDOWN": fieldPowerBrake,
	} {
		assert("NVML_FI_DEV_CLOCKS_EVENT_REASON_"+name, ours)
	}
	cc := exec.Command(testenv.NeedProgram(t, "cc"), "-fsyntax-only", "-Werror=missing-prototypes", "-DNVML_NO_UNVERSIONED_FUNC_DEFS",
		"-include", header, filepath.Join(testenv.Root(t), "testdata/nvml/nvml.c"), "-xc", "-")
	cc.Stdin = strings.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
