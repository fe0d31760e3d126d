// SPDX-License-Identifier: GPL-2.0-or-later
#include "link.h"

#include "client.h"

enum {
	SKIP_MS = 20000,         // A daemon that has timed out is not asked again for this long.
	RANKS_PER_POLL = 2048,   // This keeps a request within the daemon's limit for a line.
	TASKS_PER_TIMEOUT = 256, // A request may take one more timeout for each this many tasks.
	COMMIT_TIMEOUTS = 2,     // The final report gets more time, because the daemon writes it to disk.
};

static struct json request_for(const char *op) {
	struct json request = {0};
	json_raw(&request, "{");
	json_figure(&request, "v", 1);
	json_text(&request, "op", op);
	return request;
}

static bool call(struct link *link, struct exchange *exchange, size_t timeouts) {
	if (monotonic_ms() < link->skip_until_ms) return false;
	exchange->socket = link->settings->socket;
	exchange->timeout_ms = link->settings->timeout_ms * (int)timeouts;
	enum outcome outcome = client_call(exchange);
	if (outcome == ANSWERED) return true;
	if (outcome == TIMED_OUT) link->skip_until_ms = monotonic_ms() + SKIP_MS;
	if (outcome == UNKNOWN_STEP) link->id[0] = '\0';
	if (!link->has_failed) link->log_failure(exchange->why);
	link->has_failed = true;
	return false;
}

static bool send_report(struct link *link, const char *op, const struct report *report, size_t timeouts) {
	struct json request = request_for(op), document = report_write(report);
	json_raw(&request, "}\n");
	struct exchange exchange = {.request = &request, .attachment = &document};
	bool answered = call(link, &exchange, timeouts + report->count / TASKS_PER_TIMEOUT);
	if (answered) COPY_TEXT(link->id, exchange.id); // While the id is empty, a later poll tries again.
	json_free(&request);
	json_free(&document);
	return answered;
}

bool link_is_watched(const struct link *link) { return link->id[0] != '\0'; }
void link_watch(struct link *link, const struct report *report) { send_report(link, "watch", report, 1); }

// A failure costs no figure, and so does not count. The daemon of acctd 1.0.0 refuses this op.
void link_revise(struct link *link, const struct report *report) {
	bool has_failed = link->has_failed;
	link->has_failed = true; // This keeps it from logging.
	send_report(link, "watch_revise", report, 1);
	link->has_failed = has_failed;
}

bool link_end(struct link *link, const struct report *report) {
	return send_report(link, "watch_end", report, COMMIT_TIMEOUTS);
}

// Rows come in the order of the request, and leave out the ranks that the daemon does not know.
static void take_row(void *context, const char *line) {
	struct task **next = context;
	int64_t rank = json_get_figure(line, "rank");
	for (struct task *task = *next; task; task = task->next_due)
		if (task->rank == rank) {
			usage_take_row(&task->usage, line);
			*next = task->next_due;
			return;
		}
}

void link_poll(struct link *link, struct task *due) {
	for (struct task *task = due; task; task = task->next_due) task->usage.rss_peak = UNKNOWN;
	while (due && link_is_watched(link)) {
		struct task *next = due;
		struct json request = request_for("watch_poll");
		json_text(&request, "id", link->id);
		json_open(&request, "ranks", "[");
		size_t count = 0;
		bool all_gone = true;
		for (; due && count < RANKS_PER_POLL; due = due->next_due, count++) {
			json_figure(&request, NULL, due->rank);
			all_gone = all_gone && due->ended && !due->leftovers;
		}
		json_raw(&request, "]");
		json_flag(&request, "peak_only", all_gone);
		json_raw(&request, "}\n");
		struct exchange exchange = {.request = &request, .row = take_row, .context = &next};
		bool answered = call(link, &exchange, 1 + count / TASKS_PER_TIMEOUT);
		json_free(&request);
		if (!answered) return;
	}
}
