// Package gather runs the life of steps and tasks:
//
//	register → create → attach → run, polled → empty → final poll → commit → release
//
// There are three ways in. [Gatherer.Run] launches a job's tasks itself. [Step.Adopt] takes over a
// process that another launcher started, and [Step.Watch] reads a cgroup that another program owns.
// Whichever it is, a task gets one final record in the store, and its cgroup stays until that record
// is on disk. What a killed process leaves behind is finished by [Gatherer.Recover].
//
// # The supported core
//
// A program that wants its jobs measured needs [Open] with [Options], [Gatherer.Run] with [Job] and
// [Result], and [Gatherer.Close]. [Gatherer.Recover], [Gatherer.Level], [Gatherer.Live],
// [Gatherer.Health], [Gatherer.SetInterval], [NewJobID] and [StartStatus] go with them.
//
// The rest is exported for acctd's own daemon and its clients. It stays compatible, but is not designed
// for other programs: [Gatherer.Begin] with [StepSpec], [Step] and [Task]; [Gatherer.Settle]; [RunWith]
// with [Accountant], [Ledger] and [ErrStartAgain]; [StartChild], [Child], [Become] and [StepAside];
// and the options Dedicated, Resident, LateExit and SpareDir.
//
// # Effects on the calling process
//
//   - With the option Dedicated or Resident, [Open] sets the garbage collector's target to 40 percent,
//     unless GOGC is set.
//   - With Dedicated, [Open] may move the process to another cgroup, and where it can make no cgroups
//     it makes the process a child subreaper.
//   - Tasks get the limit on descriptors that the process was started with, which the Go runtime has
//     raised since. Where a child must wait before its exec, learning that limit makes the runtime
//     forget it. From then on the children that the program itself starts with os/exec inherit the
//     raised limit. This happens at the first [StartChild] or [RunWith], and at the first
//     [Gatherer.Run] that cannot start a process inside a memory cgroup.
package gather
