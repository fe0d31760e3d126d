// Package record is acctd's vocabulary: tasks, steps, jobs, their usage and their samples.
//
// The JSON keys of these types are those that the command line prints. A figure that cannot be
// known is null, never 0; see [Int] and [Time].
package record
