package record

import (
	"encoding/json"
)

// Source says how a peak was measured. It is empty, and null in JSON, if there is no peak.
type Source string

// The sources, from best to worst.
const (
	Exact    Source = "exact"    // tracked in the kernel
	Estimate Source = "estimate" // worked out from a memory cgroup's files
	Procfs   Source = "procfs"   // sampled from the process tree
)

// MarshalJSON writes the name or null.
func (s Source) MarshalJSON() ([]byte, error) {
	if s == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(s))
}

// worse returns the weaker of two sources. Their names happen not to sort that way.
func (s Source) worse(other Source) Source {
	if s == "" || other == Procfs || (s == Exact && other != "") {
		return other
	}
	return s
}

// Peak is the most resident anonymous plus shared memory held at one instant. The truth lies between
// the bounds; a bound that cannot be proved is unknown.
type Peak struct {
	MaxRSSBytes     Int    `json:"max_rss_bytes"`
	MaxRSSLowBytes  Int    `json:"max_rss_low_bytes"`
	MaxRSSHighBytes Int    `json:"max_rss_high_bytes"`
	MaxRSSSource    Source `json:"max_rss_source"`
}

// then returns the peak over p and other, which did not overlap in time.
func (p Peak) then(other Peak) Peak {
	high := p.MaxRSSHighBytes.Max(other.MaxRSSHighBytes)
	if !p.MaxRSSHighBytes.Known() || !other.MaxRSSHighBytes.Known() {
		high = Int{}
	}
	return Peak{
		p.MaxRSSBytes.Max(other.MaxRSSBytes), p.MaxRSSLowBytes.Max(other.MaxRSSLowBytes), high,
		p.MaxRSSSource.worse(other.MaxRSSSource),
	}
}

// beside returns the peak over p and other, which overlapped in time but were measured apart.
// Their sum is the safe guess.
func (p Peak) beside(other Peak) Peak {
	both := Peak{
		p.MaxRSSBytes.Add(other.MaxRSSBytes).Max(p.MaxRSSBytes).Max(other.MaxRSSBytes),
		p.MaxRSSLowBytes.Max(other.MaxRSSLowBytes), p.MaxRSSHighBytes.Add(other.MaxRSSHighBytes),
		p.MaxRSSSource.worse(other.MaxRSSSource),
	}
	if both.MaxRSSSource == Exact {
		both.MaxRSSSource = Estimate
	}
	return both
}

// Usage is what a task, step or job has used. For a step or job, the peaks are those of all its
// tasks on the node at one instant, and the counters are sums.
type Usage struct {
	CPUUserUS   Int `json:"cpu_user_us"`
	CPUSystemUS Int `json:"cpu_system_us"`
	Peak
	MaxSharedBytes  Int  `json:"max_shared_bytes"`  // the peak of the shared part
	MaxChargedBytes Int  `json:"max_charged_bytes"` // the kernel's own peak, page cache included
	ReadBytes       Int  `json:"read_bytes"`        // through system calls
	WriteBytes      Int  `json:"write_bytes"`
	MajorFaults     Int  `json:"major_faults"`
	MaxProcesses    Int  `json:"max_processes"` // the most seen at a poll
	OOMKills        Int  `json:"oom_kills"`
	FirstOOMAt      Time `json:"first_oom_at"`
	// The time for which some process waited for each resource, from pressure stall information.
	CPUStallUS    Int `json:"cpu_stall_us"`
	MemoryStallUS Int `json:"memory_stall_us"`
	IOStallUS     Int `json:"io_stall_us"`
}

// CPUUS returns user plus system time.
func (u Usage) CPUUS() Int { return u.CPUUserUS.Add(u.CPUSystemUS) }

// addCounters sums the counters of u and other, and keeps the peaks of u.
func (u Usage) addCounters(other Usage) Usage {
	u.CPUUserUS = u.CPUUserUS.Add(other.CPUUserUS)
	u.CPUSystemUS = u.CPUSystemUS.Add(other.CPUSystemUS)
	u.ReadBytes = u.ReadBytes.Add(other.ReadBytes)
	u.WriteBytes = u.WriteBytes.Add(other.WriteBytes)
	u.MajorFaults = u.MajorFaults.Add(other.MajorFaults)
	u.OOMKills = u.OOMKills.Add(other.OOMKills)
	u.FirstOOMAt = u.FirstOOMAt.Min(other.FirstOOMAt)
	u.CPUStallUS = u.CPUStallUS.Add(other.CPUStallUS)
	u.MemoryStallUS = u.MemoryStallUS.Add(other.MemoryStallUS)
	u.IOStallUS = u.IOStallUS.Add(other.IOStallUS)
	return u
}
