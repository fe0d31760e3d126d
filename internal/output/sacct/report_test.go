package sacct

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

type lineCase struct{ line, want string }

// check compares rows, which want separates with spaces.
func check(t *testing.T, source Source, env Environment, cases []lineCase) {
	t.Helper()
	for _, c := range cases {
		out, _, err := run(t, source, env, strings.Replace(c.line, "sacct", "sacct -nP", 1))
		if got := strings.Join(strings.Fields(out), " "); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.line, got, err, c.want)
		}
	}
}

func TestSelection(t *testing.T) {
	const ids = "sacct -X -o JobID "
	check(t, sampleJobs(t), sampleEnvironment(), []lineCase{
		{"sacct -o JobID -j 7", "6_0 6_0.batch 6_0.0"},
		{"sacct -o JobID -j 8.batch,1.0", "1.0 6_1.batch"},
		{"sacct -o JobID -j 9.7", ""},
		{ids + "-j 9.1", "9"},
		{ids + "-j 10 -j 2,2", "2 10"},
		{ids + "-j 1,2 -s f", "2"},
		{ids + "-S 05:21:14 -E 05:21:20", "10"},
		{ids + "--start 2026-12-25T05:21:22", "13"},
		{ids + "-E 05:20:37", "1"},
		{ids + "-s R -S 05:21:00", "9"},
		{ids + "-s CD -S 05:21:00 -E 05:21:15", "9"},
		{ids + "-s PD -S today -E now", ""},
		{ids + "--name BIG,oom", "4 10"},
		{ids + "--name wl", ""},
		{ids + "-I 3-4", "9 11"},
		{ids + "-i 2", ""},
		{ids + "-j 1 -N node[1-3] -A root -r debug -M test -u root -i 1", "1"},
		{ids + "-j 1 -N node[2-3]", ""},
		{ids + "-j 1 -A other", ""},
		{ids + "-j 1 -r other", ""},
		{ids + "-j 1 -M other", ""},
		{ids + "-j 1 --uid 4242", ""},
		{ids + "-j 1 -u 4242 -a --local -v", "1"},
		{"sacct -j 9.0 -S 05:21:00 -E 05:21:05 -T -o Start,End,Elapsed",
			"2026-12-25T05:21:00|2026-12-25T05:21:05|00:00:05"},
		{"sacct -X -j 1 -b --fields Restarts,Planned", "0||1|COMPLETED|0:0"},
	})
}

func TestDefaultsAreTodayAndOwnJobs(t *testing.T) {
	source, tomorrow, user := sampleJobs(t), sampleEnvironment(), sampleEnvironment()
	tomorrow.Now, user.UID = tomorrow.Now.AddDate(0, 0, 1), 1000
	check(t, source, tomorrow, []lineCase{{"sacct", ""}, {"sacct -X -o JobID -j 1", "1"}})
	check(t, source, user, []lineCase{
		{"sacct", ""}, {"sacct -X -o JobID -a --name big", "10"}, {"sacct -X -o JobID -j 1", "1"},
	})
}

func TestOtherToolsCommandLines(t *testing.T) {
	for _, c := range []lineCase{
		{"sacct --parsable -n --delimiter=^|^ --format=AdminComment,AllocCPUS,Elapsed,JobID,JobIDRaw,MaxRSS," +
			"NNodes,NTasks,ReqMem,State,Timelimit,TotalCPU --jobs=1 --starttime=122526",
			"^|^1^|^00:00:04^|^1^|^1^|^^|^1^|^^|^200M^|^COMPLETED^|^UNLIMITED^|^00:00.357^|^\n" +
				"^|^1^|^00:00:04^|^1.0^|^1.0^|^65636K^|^1^|^1^|^^|^COMPLETED^|^^|^00:00.357^|^\n"},
		{"sacct --name=big --parsable2 --noheader --format=JobID,JobName,Comment,Elapsed,TotalCPU,NNodes,NCPUS," +
			"MaxRSS,ReqMem",
			"10|big||00:00:06|00:01.274|1|1||3G\n10.0|big||00:00:06|00:01.274|1|1|1126496K|\n"},
		{"sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime 2026-12-25T05:00 " +
			"--endtime now --name array",
			"7|COMPLETED\n8|COMPLETED\n6|FAILED\n"},
	} {
		if got, _, err := run(t, sampleJobs(t), sampleEnvironment(), c.line); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.line, got, err, c.want)
		}
	}
}

const header = "job,step,rank,node,start,end,exit_code,max_rss_bytes,cpu_user_us,cpu_system_us,"

// at returns the start and end cells for seconds after 05:00.
func at(start, end int) string {
	return fmt.Sprintf("2026-12-25T05:00:%02dZ,2026-12-25T05:00:%02dZ", start, end)
}

func TestNodesAreMerged(t *testing.T) {
	source := imported(t, header+"mem_limit_bytes,time_limit_ms\n"+
		"1,0,0,n08,"+at(0, 5)+",0,1048576,1000000,0,1073741824,90000\n"+
		"1,0,1,n09,"+at(1, 30)+",3,2097152,500000,0,1073741824,90000\n"+
		"1,0,2,n10,"+at(0, 9)+",0,9437184,9000000,0,1073741824,90000\n"+
		"1,0,3,n10,"+at(0, 9)+",0,,1500000,0,1073741824,90000\n"+
		"1,1,0,n12,"+at(31, 40)+",0,1048576,1000000,0,1073741824,90000\n")
	check(t, source, sampleEnvironment(), []lineCase{
		{"sacct -o JobID,State,ExitCode,Elapsed,NNodes,NodeList,NTasks,NCPUS,TotalCPU,ReqMem,Timelimit,TimelimitRaw",
			"1|FAILED|3:0|00:00:40|4|n[08-10,12]||5|00:00:13|4G|00:01:30|2 " +
				"1.0|FAILED|3:0|00:00:30|3|n[08-10]|4|4|00:00:12||| 1.1|COMPLETED|0:0|00:00:09|1|n12|1|1|00:00:01|||"},
		{"sacct -j 1.0 -o MaxRSS,MaxRSSTask,MaxRSSNode,AveRSS,MinCPUTask,MinCPUNode,AveCPU,MaxDiskRead,TRESUsageInTot",
			"9M|2|n10|4M|1|n09|00:00:03||cpu=00:00:12"},
		// The window selects jobs; it must not take tasks or steps out of their figures.
		{"sacct -S 05:00:20 -E 05:00:21 -o JobID,TotalCPU,MaxRSS", "1|00:00:13| 1.0|00:00:12|9M 1.1|00:00:01|1M"},
		{"sacct -X -o JobID -k 1 -K 2", "1"},
		{"sacct -X -o JobID -k 1", ""},
	})
}

func TestExecRanksAreNotAddedToSlurms(t *testing.T) {
	source := imported(t, header+"origin\n"+
		"7,batch,0,n1,"+at(0, 20)+",0,3145728,10000000,0,slurm\n"+
		"7,batch,0,n1,"+at(1, 19)+",0,8388608,4000000,0,exec\n"+
		"7,batch,1,n1,"+at(1, 19)+",0,1048576,5000000,0,exec\n"+
		"8,0,,n1,"+at(1, 19)+",0,99999744,1000000,0,exec\n"+
		"8,0,0,n1,"+at(1, 19)+",0,1048576,5000000,0,exec\n")
	check(t, source, sampleEnvironment(), []lineCase{
		{"sacct -j 7 -o JobID,NTasks,TotalCPU,MaxRSS", "7||00:00:10| 7.batch|1|00:00:10|3M"},
		{"sacct -j 7 -D -o JobID,NTasks,TotalCPU,MaxRSS",
			"7||00:00:10| 7.batch|1|00:00:10|3M 7||00:00:09| 7.batch|2|00:00:09|8M"},
		{"sacct -j 8.0 -o MaxRSS,MaxRSSTask,AveRSS", "1M|0|1M"}, // mpirun is not a rank
	})
}

func TestReusedIDsAndBatchScripts(t *testing.T) {
	source := imported(t, header+"run,attempt,state\n"+
		"1,0,0,n1,"+at(0, 1)+",1,,,,z,1,FAILED\n"+
		"1,0,0,n1,"+at(2, 3)+",9,,,,a,1,REQUEUED\n"+
		"1,0,0,n1,"+at(4, 5)+",0,,,,a,2,COMPLETED\n"+
		"2,0,0,n1,"+at(1, 2)+",1,,,,a,1,FAILED\n"+
		"2,extern,0,n1,"+at(0, 5)+",,,,,a,1,UNKNOWN\n"+
		"2,batch,0,n1,"+at(0, 5)+",0,,,,a,1,COMPLETED\n"+
		"3+0,0,0,n1,"+at(0, 5)+",0,,,,a,1,COMPLETED\n"+
		"3+1,0,0,n1,"+at(0, 5)+",0,,,,a,1,COMPLETED\n")
	check(t, source, sampleEnvironment(), []lineCase{
		{"sacct -X -j 1 -o State,Restarts,TotalCPU", "COMPLETED|1|"},
		{"sacct -X -j 1 -D -o State", "FAILED REQUEUED COMPLETED"},
		{"sacct -j 2 -o JobID,State,ExitCode,Derived",
			"2|COMPLETED|0:0|1:0 2.batch|COMPLETED|0:0| 2.extern|UNKNOWN|| 2.0|FAILED|1:0|"},
		{"sacct -X -o JobID -j 3", "3+0 3+1"},
		{"sacct -X -o JobID -j 3+1", "3+1"},
		{"sacct -X -o JobID -j 3+1 --whole-hetjob", "3+0 3+1"},
		{"sacct -X -o JobID -j 3 --whole-hetjob=no", "3+0"},
	})
}

func TestRunningJob(t *testing.T) {
	source := imported(t, "job,step,rank,node,start,state,cpu_user_us,cpu_system_us\n"+
		"9,batch,0,n1,2026-12-25T05:21:51Z,RUNNING,0,0\n9,0,0,n1,2026-12-25T05:21:51Z,RUNNING,0,0\n")
	line, want, _ := strings.Cut(readFile(t, "testdata/sacct-running.txt"), "\n")
	want, _, _ = strings.Cut(want, "[exit")
	if got, _, err := run(t, source, sampleEnvironment(), line); err != nil || got != want {
		t.Errorf("got %v\n%s\nwant\n%s", err, got, want)
	}
	check(t, source, sampleEnvironment(), []lineCase{{"sacct -X -s R -o JobID", "9"}})
}

func TestMoreJobsThanOneLoad(t *testing.T) {
	text, ids := "job,step,rank,node,start\n", []string{}
	for i := range 2*idsPerLoad + 1 {
		ids = append(ids, fmt.Sprintf("5_%d", i))
		text += ids[i] + ",0,0,n1,2026-12-25T05:00:00Z\n"
	}
	check(t, imported(t, text), sampleEnvironment(), []lineCase{
		{"sacct -X -o JobID", strings.Join(ids, " ")},
		{"sacct -X -o JobID -j 5," + strings.Join(ids, ","), strings.Join(ids, " ")},
	})
}

func TestNamesStayOnTheirLine(t *testing.T) {
	source := imported(t, "job,step,rank,node,start,name\n1,0,0,n1,2026-12-25T05:00:00Z,\"a\n\x1b[2J\"\n"+
		"2,0,0,n1,2026-12-25T05:00:00Z,計算計算計算計算\n")
	const want = "  a\\n\\x1b[2J 1 \n 計算計算計+ 2 \n"
	got, _, err := run(t, source, sampleEnvironment(), "sacct -nX -o JobName%12,JobID%1")
	if err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestTimesAreLocal(t *testing.T) {
	env := sampleEnvironment()
	env.Now = env.Now.In(time.FixedZone("IST", 19800))
	source := sampleJobs(t)
	check(t, source, env, []lineCase{
		{"sacct -X -E 10:50:37 -o Start", "2026-12-25T10:50:37"},
		{"SLURM_TIME_FORMAT=relative sacct -X -j 1 -o Start", "10:50:37"},
		{"SLURM_TIME_FORMAT=%a,%T,%Z sacct -X -j 1 -o Start", "Fri,10:50:37,IST"},
		{"SLURM_TIME_FORMAT=bogus sacct -X -j 1 -o Start", "2026-12-25T10:50:37"},
	})
	for days, want := range map[int]string{1: "Ystday 10:50", 3: "25 Dec 10:50", 30: "25 Dec 2026"} {
		later := env
		later.Now = env.Now.AddDate(0, 0, days)
		check(t, source, later, []lineCase{{"SLURM_TIME_FORMAT=relative sacct -X -j 1 -o Start", want}})
	}
}

func TestRefusals(t *testing.T) {
	source := sampleJobs(t)
	for args, want := range map[string]string{
		"-o MaxRRS": `"MaxRRS"`, "-o JobID%x": "width", "-o JobID%999999999": "width", "-o ,": "no field",
		"-j ../x": "job id", "-j ,": "no job", "-s bogus": "bogus", "-S bogus": "--starttime", "-E 25:00": "--endtime",
		"-S 06:00 -E 05:00": "after its end", "-N n[1-": "list", "-N n[1-999999999]": "at most", "-i x": "--nnodes",
		"-K 5": "--timelimit-min", "-q normal": "--qos", "--json": "jobs --json", "--units=X": "--units",
		"--no": "unknown flag",
	} {
		_, _, err := run(t, source, sampleEnvironment(), "sacct "+args)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
