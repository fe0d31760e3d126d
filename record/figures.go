package record

// Usage is what a task, step or job has used. For a step or job, the peaks are those of all its
// tasks on the node at one instant, and the counters are sums. [Figures] says what each field means.
type Usage struct {
	CPUUserUS   Int `json:"cpu_user_us"`
	CPUSystemUS Int `json:"cpu_system_us"`
	Peak
	MaxSharedBytes  Int  `json:"max_shared_bytes"`
	MaxChargedBytes Int  `json:"max_charged_bytes"`
	ReadBytes       Int  `json:"read_bytes"`
	WriteBytes      Int  `json:"write_bytes"`
	MajorFaults     Int  `json:"major_faults"`
	MaxProcesses    Int  `json:"max_processes"`
	OOMKills        Int  `json:"oom_kills"`
	FirstOOMAt      Time `json:"first_oom_at"` // when the first of OOMKills was seen
	CPUStallUS      Int  `json:"cpu_stall_us"`
	MemoryStallUS   Int  `json:"memory_stall_us"`
	IOStallUS       Int  `json:"io_stall_us"`
	RunDelayUS      Int  `json:"run_delay_us"`
	ThrottledUS     Int  `json:"throttled_us"`
	MPIUS           Int  `json:"mpi_us"`
	OpenMPUS        Int  `json:"openmp_us"`
	SamplingErrorUS Int  `json:"sampling_error_us"`
	MaxThreads      Int  `json:"max_threads"`
	MaxNeededBytes  Int  `json:"max_needed_bytes"`
	MaxMappedBytes  Int  `json:"max_mapped_bytes"`
	NeededCPUs      Int  `json:"needed_cpus"`

	GPUMaxMemoryBytes Int     `json:"gpu_max_memory_bytes"`
	GPUBusyUS         Int     `json:"gpu_busy_us"`
	GPUThrottledUS    Int     `json:"gpu_throttled_us"`
	GPUSizeBytes      Int     `json:"gpu_size_bytes"`
	AvailableGPUs     Int     `json:"available_gpus"`
	GPUEnergyJoules   Int     `json:"gpu_energy_joules"`
	CPUEnergyJoules   Int     `json:"cpu_energy_joules"`
	GPUList           GPUList `json:"gpu_list"` // that its processes were seen on

	CPUList CPUList `json:"cpu_list"` // on which its busy threads were last allowed to run
	// Waiting is as of the last poll before its end. Steps and jobs have none.
	Waiting      Waiting `json:"waiting"`
	WaitingSince Time    `json:"waiting_since"`
}

// CPUUS returns user plus system time.
func (u Usage) CPUUS() Int { return u.CPUUserUS.Add(u.CPUSystemUS) }

// Sample is one reading of a task or step. Counters and the peak run from its start, so a history
// can lose samples without losing totals or peaks. [Figures] says what each field means.
type Sample struct {
	At          Time `json:"at"`
	RSSBytes    Int  `json:"rss_bytes"`
	SharedBytes Int  `json:"shared_bytes"`
	CacheBytes  Int  `json:"cache_bytes"`
	MaxRSSBytes Int  `json:"max_rss_bytes"`
	CPUUserUS   Int  `json:"cpu_user_us"`
	CPUSystemUS Int  `json:"cpu_system_us"`
	ReadBytes   Int  `json:"read_bytes"`
	WriteBytes  Int  `json:"write_bytes"`
	MajorFaults Int  `json:"major_faults"`
	Processes   Int  `json:"processes"`
	RunDelayUS  Int  `json:"run_delay_us"`

	CPUStallUS      Int `json:"cpu_stall_us"`
	MemoryStallUS   Int `json:"memory_stall_us"`
	IOStallUS       Int `json:"io_stall_us"`
	ThrottledUS     Int `json:"throttled_us"`
	MPIUS           Int `json:"mpi_us"`
	OpenMPUS        Int `json:"openmp_us"`
	SamplingErrorUS Int `json:"sampling_error_us"`
	MaxThreads      Int `json:"max_threads"`
	MaxNeededBytes  Int `json:"max_needed_bytes"`

	GPUMemoryBytes    Int `json:"gpu_memory_bytes"`
	GPUMaxMemoryBytes Int `json:"gpu_max_memory_bytes"`
	GPUBusyUS         Int `json:"gpu_busy_us"`
	GPUThrottledUS    Int `json:"gpu_throttled_us"`
	GPUEnergyJoules   Int `json:"gpu_energy_joules"`
	CPUEnergyJoules   Int `json:"cpu_energy_joules"`
}

// figures declares every figure once. A row belongs to the fields of Usage and Sample that have its
// key as their JSON name. Never change the key, slot or version of a released row.
// docs/internals/extending.md says how to add one.
var figures = withFields([]Figure{
	{
		Key: "cpu_user_us", Unit: UnitMicroseconds, Kind: KindCounter, Slot: 5, Since: 1,
		Help: "CPU time in user mode, of everything that ran in the task, orphans included.",
	},
	{
		Key: "cpu_system_us", Unit: UnitMicroseconds, Kind: KindCounter, Slot: 6, Since: 1,
		Help: "CPU time in the kernel.",
	},
	{
		Key: "rss_bytes", Unit: UnitBytes, Kind: KindGauge, Slot: 1, Since: 1,
		Help: "Resident anonymous and shared memory now.",
	},
	{
		Key: "shared_bytes", Unit: UnitBytes, Kind: KindGauge, Slot: 2, Since: 1,
		Help: "Resident shared memory now.",
	},
	{
		Key: "cache_bytes", Unit: UnitBytes, Kind: KindGauge, Slot: 3, Since: 1,
		Help: "Page cache now, without shared memory.",
	},
	{
		Key: "max_rss_bytes", Unit: UnitBytes, Kind: KindPeak, Slot: 4, Since: 1,
		Help: "MaxRSS: the peak of resident anonymous and shared memory, over all processes at one instant.",
	},
	{
		Key: "max_shared_bytes", Unit: UnitBytes, Kind: KindPeak, Since: 1,
		Help: "The peak of resident shared memory.",
	},
	{
		Key: "max_charged_bytes", Unit: UnitBytes, Kind: KindPeak, Since: 1,
		Help: "The kernel's own peak for the cgroup, page cache included.",
	},
	{
		Key: "read_bytes", Unit: UnitBytes, Kind: KindCounter, Slot: 7, Since: 1,
		Help: "Bytes read through system calls. Pipes and cached reads count.",
	},
	{
		Key: "write_bytes", Unit: UnitBytes, Kind: KindCounter, Slot: 8, Since: 1,
		Metric: "written_bytes_total",
		Help:   "Bytes written through system calls.",
	},
	{
		Key: "major_faults", Unit: UnitCount, Kind: KindCounter, Slot: 9, Since: 1,
		Help: "Page faults that waited for a disk.",
	},
	{
		Key: "processes", Unit: UnitCount, Kind: KindGauge, Slot: 10, Since: 1,
		Help: "Processes now.",
	},
	{
		Key: "max_processes", Unit: UnitCount, Kind: KindPeak, Since: 1,
		Help: "The most processes that a poll saw.",
	},
	{
		Key: "oom_kills", Unit: UnitCount, Kind: KindCounter, Since: 1,
		Help: "Processes that the kernel killed for lack of memory. Reaching a limit is not a kill.",
	},
	{
		Key: "cpu_stall_us", Unit: UnitMicroseconds, Kind: KindCounter, Slot: 12, Since: 1,
		Help: "Time for which some process waited for a CPU, from the kernel's pressure stall information.",
	},
	{
		Key: "memory_stall_us", Unit: UnitMicroseconds, Kind: KindCounter, Slot: 13, Since: 1,
		Help: "Time for which some process waited for memory.",
	},
	{
		Key: "io_stall_us", Unit: UnitMicroseconds, Kind: KindCounter, Slot: 14, Since: 1,
		Help: "Time for which some process waited for a disk.",
	},
	{
		Key: "run_delay_us", Unit: UnitMicroseconds, Kind: KindCounter, Optional: true, Slot: 11, Since: 2,
		Help: "Time for which threads were ready to run and had no CPU, summed over threads. " +
			"It is a lower bound if threads or child processes exit between polls.",
	},
	{
		Key: "throttled_us", Unit: UnitMicroseconds, Kind: KindCounter, Scope: ScopeNode, Optional: true, Slot: 15, Since: 2,
		Help: "Time for which a CPU quota held back the cgroup that the task is in, summed over CPUs, from the task's first poll.",
	},
	{
		Key: "mpi_us", Unit: UnitMicroseconds, Kind: KindCounter, Optional: true, Slot: 16, Since: 2,
		Help: "CPU time inside the MPI library, where a rank spins while it waits. It is sampled, and unknown without a shared MPI library.",
	},
	{
		Key: "openmp_us", Unit: UnitMicroseconds, Kind: KindCounter, Optional: true, Slot: 17, Since: 2,
		Help: "CPU time inside the OpenMP runtime, where threads spin while they wait. It is sampled.",
	},
	{
		Key: "sampling_error_us", Unit: UnitMicroseconds, Kind: KindCounter, Optional: true, Slot: 18, Since: 2,
		Help: "The standard error of the sum of the two sampled times.",
	},
	{
		Key: "max_threads", Unit: UnitCount, Kind: KindPeak, Optional: true, Slot: 19, Since: 2,
		Help: "The most threads that a poll saw, in all processes together.",
	},
	{
		Key: "max_needed_bytes", Unit: UnitBytes, Kind: KindPeak, Slot: 20, Since: 4,
		Help: "The peak of all that a memory limit must cover at full speed: resident memory, mapped and locked files, " +
			"charged huge pages, and kernel memory that cannot be reclaimed.",
	},
	{
		Key: "max_mapped_bytes", Unit: UnitBytes, Kind: KindPeak, Optional: true, Since: 4,
		Help: "The peak of mapped and locked files, programs included, whoever has brought them into the cache.",
	},
	{
		Key: "needed_cpus", Unit: UnitCount, Kind: KindPeak, Optional: true, Since: 4,
		Help: "The fewest CPUs on which its threads would have taken at most 5% longer. It is known once it has ended.",
	},
	{
		Key: "gpu_memory_bytes", Unit: UnitBytes, Kind: KindGauge, Optional: true, Slot: 21, Since: 6,
		Help: "Memory on GPUs, as of the poll before.",
	},
	{
		Key: "gpu_max_memory_bytes", Unit: UnitBytes, Kind: KindPeak, Optional: true, Slot: 22, Since: 6,
		Help: "The peak of memory on all its GPUs. That of a step adds those of its tasks that ran together.",
	},
	{
		Key: "gpu_busy_us", Unit: UnitMicroseconds, Kind: KindCounter, Optional: true, Slot: 23, Since: 6,
		Help: "Time for which a GPU ran some kernel of its, summed over GPUs. It is sampled by the driver.",
	},
	{
		Key: "gpu_throttled_us", Unit: UnitMicroseconds, Kind: KindCounter, Scope: ScopeNode, Optional: true, Slot: 24, Since: 6,
		Help: "Time for which power or heat slowed down a GPU that it was on.",
	},
	{
		Key: "gpu_size_bytes", Unit: UnitBytes, Kind: KindPeak, Scope: ScopeNode, Optional: true, Since: 6,
		Help: "The memory that its GPUs have.",
	},
	{
		Key: "available_gpus", Unit: UnitCount, Kind: KindPeak, Scope: ScopeNode, Optional: true, Since: 6,
		Help: "The GPUs that Slurm gave its step on the node, or else the most that no other step was using.",
	},
	{
		Key: "gpu_energy_joules", Unit: UnitJoules, Kind: KindCounter, Optional: true, Slot: 25, Since: 6,
		Help: "Its part of what GPUs used while it was on them.",
	},
	{
		Key: "cpu_energy_joules", Unit: UnitJoules, Kind: KindCounter, Optional: true, Slot: 26, Since: 6,
		Help: "Its part of what the node's processors and memory used. Only steps and jobs have it.",
	},
})
