// Package record is acctd's vocabulary: tasks, steps, jobs, their usage and their samples. All of it
// is supported for use by other programs.
//
// The JSON keys of these types are those that the command line prints. A figure that cannot be
// known is null, never 0; see [Int] and [Time]. [Figures] lists the measured numbers, so that code
// which loops over it handles those of later releases too.
package record
