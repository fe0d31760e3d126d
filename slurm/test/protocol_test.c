// SPDX-License-Identifier: GPL-2.0-or-later
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "check.h"
#include "client.h"
#include "link.h"

// A mock is a daemon that takes one request and answers as it is told to.
struct mock {
	const char *reply;
	size_t piece; // This is the number of bytes in each write, or 0 to write all at once.
	int listener;
	pthread_t thread;
	char request[65536];
	struct json attachment;
};

static int listen_here(int backlog) {
	struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "socket"};
	unlink(address.sun_path);
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);
	CHECK(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, backlog) == 0);
	return listener;
}

static void read_attachment(struct mock *mock, int file) {
	char text[4096];
	ssize_t got;
	for (off_t at = 0; (got = pread(file, text, sizeof text - 1, at)) > 0; at += got) {
		text[got] = '\0';
		json_raw(&mock->attachment, text);
	}
	close(file);
}

static void *serve(void *argument) {
	struct mock *mock = argument;
	int client = accept(mock->listener, NULL, NULL);
	for (size_t held = 0; !strchr(mock->request, '\n');) {
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
		struct iovec part = {mock->request + held, sizeof mock->request - held - 1};
		struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = control,
			.msg_controllen = sizeof control};
		ssize_t got = recvmsg(client, &message, 0);
		CHECK(got > 0);
		held += (size_t)got;
		if (message.msg_controllen > 0) read_attachment(mock, *(int *)CMSG_DATA(CMSG_FIRSTHDR(&message)));
	}
	for (const char *rest = mock->reply; *rest;) {
		ssize_t sent = send(client, rest, mock->piece ? strnlen(rest, mock->piece) : strlen(rest), MSG_NOSIGNAL);
		if (sent <= 0) break;
		rest += sent;
	}
	close(client);
	return NULL;
}

static void start_mock(struct mock *mock, const char *reply, size_t piece) {
	*mock = (struct mock){.reply = reply, .piece = piece, .listener = listen_here(1)};
	CHECK(pthread_create(&mock->thread, NULL, serve, mock) == 0);
}

static void stop_mock(struct mock *mock) {
	pthread_join(mock->thread, NULL);
	close(mock->listener);
}

enum { LONG_TIMEOUT_MS = 60000 };

static enum outcome send_hello(struct exchange *exchange, int timeout_ms) {
	struct json request = {0};
	json_raw(&request, "{\"v\":1,\"op\":\"hello\"}\n");
	*exchange = (struct exchange){.socket = "socket", .timeout_ms = timeout_ms, .request = &request};
	enum outcome outcome = client_call(exchange);
	json_free(&request);
	return outcome;
}

TEST(replies_are_told_apart) {
	static char endless[20000];
	memset(endless, 'x', sizeof endless - 1);
	const struct {
		const char *reply;
		enum outcome outcome;
		const char *why;
	} cases[] = {
		{"{\"ok\":true}\n", ANSWERED, ""},
		{"{\"ok\":false,\"code\":\"not_found\",\"error\":\"no \\\"such\\\" step\"}\n", UNKNOWN_STEP,
			"no \"such\" step"},
		{"{\"ok\":false,\"code\":\"failed\",\"error\":\"\x1b[2J\"}\n", FAILED, "?[2J"},
		{"HTTP/1.1 400 Bad Request\r\n", FAILED, "the reply is not acctd's protocol"},
		{"{\"row\":{}}\n{\"ok\":true", FAILED, "it hung up"},
		{"", FAILED, "it hung up"},
		{endless, FAILED, "a line of the reply is too long"},
	};
	for (size_t i = 0; i < 2 * COUNT(cases); i++) {
		struct mock mock;
		struct exchange exchange;
		start_mock(&mock, cases[i / 2].reply, i % 2);
		CHECK(send_hello(&exchange, LONG_TIMEOUT_MS) == cases[i / 2].outcome);
		CHECK_TEXT(exchange.why, cases[i / 2].why);
		stop_mock(&mock);
	}
}

TEST(a_dead_or_overloaded_daemon_fails_at_once) {
	struct exchange exchange;
	unlink("socket");
	CHECK(send_hello(&exchange, LONG_TIMEOUT_MS) == FAILED);
	close(listen_here(0));
	CHECK(send_hello(&exchange, LONG_TIMEOUT_MS) == FAILED);

	int listener = listen_here(0);
	CHECK(send_hello(&exchange, 10) == TIMED_OUT); // This fills its queue.
	CHECK(send_hello(&exchange, LONG_TIMEOUT_MS) == FAILED);
	close(listener);
}

static int logged_failures;
static void count_failure(const char *why) { logged_failures += *why != '\0'; }

struct fixture {
	struct settings settings;
	struct link link;
	struct identity identity;
	struct tree tree;
	struct task tasks[3000];
	struct report report;
};

static struct fixture *new_fixture(size_t count, int timeout_ms) {
	struct fixture *f = calloc(1, sizeof *f);
	f->settings = (struct settings){.socket = "socket", .timeout_ms = timeout_ms};
	f->link = (struct link){.settings = &f->settings, .log_failure = count_failure};
	f->identity = (struct identity){.job_number = 7, .step = "0", .cluster = "c", .node = "n1", .start_ms = 1798182389461,
		.facts = {.job = {.attempt = 2, .uid = 1000, .time_limit_ms = UNKNOWN, .name = "a\"b\\\n"},
			.command = "solve", .memory_bytes = UNKNOWN, .cpus = 4, .gpus = UNKNOWN}};
	f->tree.memory = -1;
	for (size_t i = 0; i < count; i++)
		f->tasks[i] = (struct task){.rank = (uint32_t)(2 * i), .pid = 99, .dir = {"task_0", "task_0"},
			.usage = usage_unknown(), .next_due = i + 1 < count ? &f->tasks[i + 1] : NULL};
	f->report = (struct report){&f->identity, &f->tree, f->tasks, count, NULL, 0, false, NULL};
	logged_failures = 0;
	return f;
}

TEST(the_report_travels_as_a_descriptor) {
	struct mock mock;
	struct fixture *f = new_fixture(1, LONG_TIMEOUT_MS);
	start_mock(&mock, "{\"ok\":true,\"id\":\"abc\"}\n", 0);
	link_watch(&f->link, &f->report);
	stop_mock(&mock);
	CHECK_TEXT(f->link.id, "abc");
	CHECK_TEXT(mock.request, "{\"v\":1,\"op\":\"watch\"}\n");
	CHECK_TEXT(mock.attachment.text,
		"{\"v\":1,\"cluster\":\"c\",\"node\":\"n1\",\"job\":\"7\",\"job_raw\":\"7\","
		"\"run\":\"slurm\",\"attempt\":2,"
		"\"uid\":1000,\"step\":\"0\",\"name\":\"solve\",\"job_name\":\"a\\u0022b\\u005c\\u000a\",\"cpus\":4,"
		"\"start\":\"2026-12-25T07:06:29.461Z\",\"suspended_ms\":0,\"tasks\":[{\"rank\":0,\"pid\":99,\"dir\":\"task_0\"}]}\n");
	json_free(&mock.attachment);
	free(f);
}

TEST(a_report_may_exceed_any_line_limit) {
	struct mock mock;
	struct fixture *f = new_fixture(3000, LONG_TIMEOUT_MS);
	f->report.end_ms = 1;
	start_mock(&mock, "{\"ok\":true}\n", 0);
	CHECK(link_end(&f->link, &f->report));
	stop_mock(&mock);
	CHECK(mock.attachment.length > 200000 && strstr(mock.attachment.text, "{\"rank\":5998,"));
	json_free(&mock.attachment);
	free(f);
}

static const char rows[] = "{\"row\":{\"rank\":0,\"max_rss_bytes\":10,\"max_rss_low_bytes\":9,\"read_bytes\":null}}\n"
	"{\"row\":{\"rank\":1,\"max_rss_bytes\":77}}\n"
	"{\"row\":{\"new\":\",\\\"rank\\\":2\",\"rank\":4,\"max_rss_bytes\":99999999999999999999,\"write_bytes\":5}}\n"
	"{\"ok\":true}\n";

TEST(rows_reach_their_tasks) {
	struct mock mock;
	struct fixture *f = new_fixture(3, LONG_TIMEOUT_MS);
	COPY_TEXT(f->link.id, "abc");
	start_mock(&mock, rows, 7);
	link_poll(&f->link, f->tasks);
	stop_mock(&mock);
	CHECK_TEXT(mock.request, "{\"v\":1,\"op\":\"watch_poll\",\"id\":\"abc\",\"ranks\":[0,2,4]}\n");
	CHECK(usage_max_rss(&f->tasks[0].usage) == 10 && f->tasks[0].usage.read_bytes == UNKNOWN);
	CHECK(usage_max_rss(&f->tasks[1].usage) == UNKNOWN);
	CHECK(usage_max_rss(&f->tasks[2].usage) == UNKNOWN && f->tasks[2].usage.write_bytes == 5);

	// Once the daemon is gone, only the lower bound that it gave is kept.
	link_poll(&f->link, f->tasks);
	link_poll(&f->link, f->tasks);
	CHECK(usage_max_rss(&f->tasks[0].usage) == 9 && logged_failures == 1);
	free(f);
}

TEST(a_hung_daemon_is_waited_for_once) {
	struct fixture *f = new_fixture(1, 10);
	int listener = listen_here(8);
	link_watch(&f->link, &f->report);
	f->settings.timeout_ms = LONG_TIMEOUT_MS;
	int64_t start = monotonic_ms();
	link_watch(&f->link, &f->report);
	CHECK(!link_end(&f->link, &f->report) && monotonic_ms() - start < LONG_TIMEOUT_MS && logged_failures == 1);
	close(listener);
	free(f);
}

TEST(damaged_replies_do_no_harm) {
	struct fixture *f = new_fixture(3, LONG_TIMEOUT_MS);
	for (unsigned round = 0, seed = 1; round < 1000; round++) {
		struct mock mock;
		char *reply = mutated(round % 2 ? rows : "{\"ok\":false,\"code\":\"not_found\",\"error\":\"a\\\\b\"}\n", &seed);
		COPY_TEXT(f->link.id, "abc");
		start_mock(&mock, reply, 0);
		link_poll(&f->link, f->tasks);
		stop_mock(&mock);
		for (size_t i = 0; i < 3; i++) CHECK(usage_max_rss(&f->tasks[i].usage) >= UNKNOWN);
		free(reply);
	}
	CHECK(logged_failures == 1);
	free(f);
}
