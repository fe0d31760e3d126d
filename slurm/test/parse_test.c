// SPDX-License-Identifier: GPL-2.0-or-later
#include "cgroup.h"
#include "check.h"
#include "identity.h"
#include "json.h"
#include "settings.h"

TEST(settings_take_what_is_theirs) {
	struct settings settings;
	unsetenv("ACCTD_SOCKET");
	setenv("ACCTD_STATE_DIR", "/state", 1);
	settings_read(&settings, NULL);
	CHECK_TEXT(settings.socket, "/run/acctd/acctd.sock");
	CHECK_TEXT(settings.spool, "/state/slurm-spool");

	settings_read(&settings,
		"OverMemoryKill, ACCTD_Socket=/A/b,acctd_spool=/s,acctd_no_controller,acctd_timeout_ms=70\r");
	CHECK_TEXT(settings.socket, "/A/b");
	CHECK_TEXT(settings.spool, "/s");
	CHECK(settings.timeout_ms == 70 && !settings.ask_controller && !settings.rejected[0]);

	const char *wrong[] = {"acctd_timeout_ms=0", "acctd_timeout_ms=2s", "acctd_timeout_ms=60001", "acctd_socket=here",
		"acctd_sokcet=/a"};
	for (size_t i = 0; i < COUNT(wrong); i++) {
		settings_read(&settings, wrong[i]);
		CHECK_TEXT(settings.rejected, wrong[i]);
		CHECK(settings.timeout_ms == 500 && settings.socket[1] == 'r');
	}
}

TEST(titles_name_the_step) {
	const char *titles[][2] = {{"slurmstepd: [12.batch]", "batch"}, {"slurmstepd: [12.3+1]", "3+1"},
		{"slurmstepd: [12.extern stepmgr]", "extern"}};
	struct identity identity;
	for (size_t i = 0; i < COUNT(titles); i++) {
		CHECK(identity_parse_title(&identity, titles[i][0]) && identity.job_number == 12);
		CHECK_TEXT(identity.step, titles[i][1]);
	}
	CHECK(!identity_parse_title(&identity, "/usr/sbin/slurmstepd") &&
		!identity_parse_title(&identity, "[4294967296.0]"));
}

static const char mounts[] =
	"30 25 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n"
	"31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
	"32 25 0:28 /bo /mnt/other rw - cgroup cgroup rw,memory\n"
	"33 25 0:28 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
static const char hybrid[] =
	"4:memory:/box/slurm/uid_0/job_1/step_0/task_2\n2:cpu,cpuacct:/slurm/uid_0/job_1/step_0/task_7\n0::/system.slice\n";

TEST(trees_are_found_in_each_layout) {
	struct tree tree;
	struct task_dir dir;
	CHECK(tree_locate(&tree, hybrid, mounts, &dir) && !tree.unified);
	CHECK_TEXT(dir.memory, "task_2");
	CHECK_TEXT(dir.cpu, "task_7");
	CHECK_TEXT(tree.memory_path, "/sys/fs/cgroup/memory/slurm/uid_0/job_1/step_0");
	CHECK_TEXT(tree.cpu_path, "/sys/fs/cgroup/cpu,cpuacct/slurm/uid_0/job_1/step_0");
	CHECK_TEXT(tree.job_path, "/sys/fs/cgroup/memory/slurm/uid_0/job_1");
	CHECK(tree_locate(&tree, "0::/scope/s8FG2/step_0/user/task_2\n", mounts, &dir) && tree.unified);
	CHECK_TEXT(tree.memory_path, "/sys/fs/cgroup/unified/scope/s8FG2/step_0/user");
	CHECK_TEXT(tree.job_path, "/sys/fs/cgroup/unified/scope/s8FG2");
	CHECK(!tree_locate(&tree, "0::/scope/s8FG2/step_0/user/task_special\n", mounts, &dir));
	CHECK(tree_locate(&tree, "4:memory:/box/job_1/step_0/task_2\n2:cpuacct:/\n", mounts, &dir) && !tree.cpu_path[0]);
	CHECK(!tree_locate(&tree, "4:memory:/box/job_1/step_0\n", mounts, &dir));
}

TEST(lists_of_resources_are_read) {
	const char *list = "cpu=48,mem=1.50G,node=3,gres/gpu:a100=1,gres/gpu=2";
	CHECK(tres_amount(list, "cpu") == 48 && tres_amount(list, "mem") == 3LL << 29 && tres_amount(list, "gres/gpu") == 2);
	CHECK(tres_amount(list, "billing") == UNKNOWN && tres_amount(NULL, "cpu") == UNKNOWN);
	CHECK(gres_gpus("nic:4,gpu:a100:2,gpu:1(IDX:3)") == 3 && gres_gpus(NULL) == 0);
}

TEST(figures_need_their_whole_key) {
	const char *stat = "oom_kill_disable 1\ntotal_rss_huge 2\nrss 3\ntotal_rss 4\n"
		"oom_kill 9223372036854775807\nbig 9223372036854775808";
	CHECK(keyed_figure(stat, "total_rss") == 4 && keyed_figure(stat, "rss") == 3 &&
		keyed_figure(stat, "oom_kill") == INT64_MAX);
	CHECK(keyed_figure(stat, "big") == UNKNOWN && keyed_figure(stat, "huge") == UNKNOWN &&
		parse_figure("max") == UNKNOWN);
}

TEST(damaged_text_stays_in_bounds) {
	for (unsigned round = 0, seed = 2; round < 20000; round++) {
		char *texts[] = {mutated(hybrid, &seed), mutated(mounts, &seed), mutated("slurmstepd: [12.3+1]", &seed),
			mutated("acctd_socket=/a,acctd_timeout_ms=20", &seed),
				mutated("{\"a\":1,\"error\":\"x\\\\y\\\"\"}", &seed)};
		struct tree tree;
		struct identity identity;
		struct settings settings;
		char error[4];
		if (tree_locate(&tree, texts[0], texts[1], &(struct task_dir){0}))
			CHECK(strstr(tree.memory_path, tree.job_path) == tree.memory_path);
		if (identity_parse_title(&identity, texts[2])) CHECK(identity.job_number > 0 && identity.step[0]);
		settings_read(&settings, texts[3]);
		CHECK(settings.timeout_ms > 0 && settings.socket[0] == '/');
		json_get_text(texts[4], "error", error, sizeof error);
		CHECK(strlen(error) < sizeof error && json_get_figure(texts[4], "a") >= UNKNOWN);
		for (size_t i = 0; i < COUNT(texts); i++) free(texts[i]);
	}
}
