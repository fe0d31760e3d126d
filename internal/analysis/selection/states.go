package selection

import (
	"fmt"
	"strings"

	"github.com/acctd/acctd/record"
)

// stateCodes pairs Slurm's states with their short forms. Only jobs of Slurm have those from BOOT_FAIL on.
const stateCodes = "CANCELLED:CA COMPLETED:CD FAILED:F NODE_FAIL:NF OUT_OF_MEMORY:OOM " +
	"REQUEUED:RQ RUNNING:R SPECIAL_EXIT:SE TIMEOUT:TO UNKNOWN:UNKNOWN " +
	"BOOT_FAIL:BF COMPLETING:CG CONFIGURING:CF DEADLINE:DL " +
	"PENDING:PD PREEMPTED:PR RESIZING:RS REVOKED:RV SUSPENDED:S"

// StateNames returns the states that --state takes.
func StateNames() []string {
	var names []string
	for pair := range strings.FieldsSeq(stateCodes) {
		name, _, _ := strings.Cut(pair, ":")
		names = append(names, name)
	}
	return names
}

// ParseState takes a name or its short form, in any case.
func ParseState(text string) (record.State, error) {
	for pair := range strings.FieldsSeq(stateCodes) {
		name, code, _ := strings.Cut(pair, ":")
		if strings.EqualFold(text, name) || strings.EqualFold(text, code) {
			return record.State(name), nil
		}
	}
	return "", fmt.Errorf("%.40q is not a job state such as COMPLETED, CD, FAILED or F", text)
}
