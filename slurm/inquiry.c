// SPDX-License-Identifier: GPL-2.0-or-later
#include "inquiry.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "controller.h"

enum {
	CONTROLLER_TIMEOUTS = 4, // It gets more time than the daemon, because it serves the whole cluster.
	TIME_LIMIT_MS = 50000,   // A time limit is at least a minute, so a much younger step cannot have reached one.
};

static int timeout_ms(const struct inquiry *inquiry) { return CONTROLLER_TIMEOUTS * inquiry->settings->timeout_ms; }

static bool is_old(const struct identity *identity) { return wall_ms() - identity->start_ms >= TIME_LIMIT_MS; }

struct request {
	const struct inquiry *inquiry;
	enum question question;
};

static void ask(void *state) {
	const struct request *request = state;
	const struct identity *identity = request->inquiry->identity;
	struct answer *answers = request->inquiry->board.notices->answers, *answer = &answers[request->question];
	controller_describe(answer, identity->job_number, request->inquiry->identified ? identity->facts.job.attempt : UNKNOWN);

	// This request takes the place of the one at the job's end.
	bool job_goes_on = answer->description.has_job && !answer->description.ending.state[0] &&
		!answer->description.being_preempted;
	if (identity_is_numbered(identity) && request->question == AT_FIRST_END && job_goes_on && is_old(identity) &&
		board_claim(&answers[AT_JOB_END].progress))
		answer->step_timed_out = controller_step_timed_out(identity->job_number, (uint32_t)parse_figure(identity->step));
}

static bool start_asking(struct inquiry *inquiry, enum question question) {
	struct notices *notices = inquiry->board.notices;
	if (!notices || !inquiry->settings->ask_controller || !board_claim(&notices->answers[question].progress)) return false;
	inquiry->errand = errand_start(ask, &(struct request){inquiry, question});
	return true;
}

void inquiry_ask(struct inquiry *inquiry) { start_asking(inquiry, AT_START); }

static void post_identity(struct inquiry *inquiry, const struct tree *tree) {
	struct posting *posting = &inquiry->board.notices->posting;
	if (!board_claim(&posting->progress)) return;
	posting->job = inquiry->identity->facts.job;
	posting->from_script = identity_is_script(inquiry->identity) || inquiry->identity->facts.under_script;
	if (tree->memory >= 0) {
		COPY_TEXT(posting->memory_path, tree->job_path);
		tree_job_cpu_path(tree, posting->cpu_path);
	}
	board_advance(&posting->progress, WRITTEN);
}

// A job with neither a script nor an extern step has no board. Its step 0 then stands in for them.
static bool speaks_for_job(const struct inquiry *inquiry) {
	const struct identity *identity = inquiry->identity;
	const struct step_facts *facts = &identity->facts;
	if (identity_is_script(identity)) return true;
	if (identity_is_extern(identity)) return facts->on_first_node;
	const char *plus = strchr(facts->job.id, '+');
	bool script_is_elsewhere = plus && parse_figure(plus + 1) > 0; // Only the first component of a job has it.
	return facts->on_first_node && !inquiry->board.shared && parse_figure(identity->step) == 0 &&
		(!facts->under_script || script_is_elsewhere);
}

void inquiry_begin(struct inquiry *inquiry, const struct settings *settings, struct identity *identity,
	const struct tree *tree, bool have_facts) {
	char dir[PATH_MAX + 8], name[NAME_MAX];
	snprintf(dir, sizeof dir, "%s.jobs", settings->socket);
	snprintf(name, sizeof name, "%.100s.%.100s.%" PRIu32, identity->cluster, identity->node, identity->job_number);
	*inquiry = (struct inquiry){.settings = settings, .identity = identity};
	board_open(&inquiry->board, dir, name, !identity_is_numbered(identity));
	struct notices *notices = inquiry->board.notices;
	if (!notices) return;

	bool knows_job = have_facts && !identity_is_extern(identity) && identity->facts.job.attempt != UNKNOWN;
	if (knows_job) post_identity(inquiry, tree);
	bool knows_better = knows_job && identity->facts.under_script &&
		board_progress(&notices->posting.progress) >= WRITTEN && !notices->posting.from_script;
	inquiry->identified = knows_better;
	inquiry_update(inquiry);
	inquiry->identified = inquiry->identified || knows_job;
	if (!have_facts || speaks_for_job(inquiry)) {
		notices->may_ask = true;
		notices->has_extern = notices->has_extern || identity_is_extern(identity);
		inquiry_ask(inquiry);
	}
	if (have_facts) return;
	int64_t deadline = monotonic_ms() + timeout_ms(inquiry);
	while (board_progress(&notices->answers[AT_START].progress) == CLAIMED && monotonic_ms() < deadline) usleep(2000);
	inquiry_update(inquiry);
}

void inquiry_take_attempt(struct inquiry *inquiry, const struct tree *tree, int64_t attempt) {
	if (!inquiry->identified) inquiry->identity->facts.job.attempt = attempt;
	inquiry->identified = true;
	if (inquiry->board.notices) post_identity(inquiry, tree);
}

// The id and the attempt stay, since the job's other nodes have gone by them.
static void take_answer(struct identity *identity, const struct description *said) {
	struct description *known = &identity->description;
	if (said->ending.state[0]) known->ending = said->ending;
	if (!said->has_job) return;
	struct allocation before = known->allocation;
	known->has_job = true;
	known->allocation = said->allocation;
	if (!said->allocation.node_list[0]) COPY_TEXT(known->allocation.node_list, before.node_list);
	if (!said->allocation.group[0]) COPY_TEXT(known->allocation.group, before.group);

	struct job *job = &identity->facts.job;
	job->time_limit_ms = said->job.time_limit_ms;
	if (said->job.user[0]) COPY_TEXT(job->user, said->job.user);
	COPY_TEXT(job->name, said->job.name);
	COPY_TEXT(job->account, said->job.account);
	COPY_TEXT(job->partition, said->job.partition);
}

static void identify(struct inquiry *inquiry, const struct job *job) {
	if (!inquiry->identified) inquiry->identity->facts.job = *job;
	inquiry->identified = true;
}

bool inquiry_update(struct inquiry *inquiry) {
	const struct notices *notices = inquiry->board.notices;
	if (!notices) return false;
	if (board_progress(&notices->posting.progress) >= WRITTEN) identify(inquiry, &notices->posting.job);
	int seen = 0;
	for (size_t i = 0; i < QUESTIONS; i++) seen += (int)or_zero((int)board_progress(&notices->answers[i].progress) - CLAIMED);
	if (seen == inquiry->seen) return false;
	inquiry->seen = seen;
	for (const struct answer *answer = notices->answers; answer < notices->answers + QUESTIONS; answer++) {
		if (board_progress(&answer->progress) < WRITTEN) continue;
		identify(inquiry, &answer->description.job);
		take_answer(inquiry->identity, &answer->description);
	}
	return true;
}

// Returns QUESTIONS if the step's end gives no reason to ask.
static enum question last_question(const struct inquiry *inquiry, bool killed) {
	const struct identity *identity = inquiry->identity;
	const struct notices *notices = inquiry->board.notices;
	if (identity_is_extern(identity)) return notices->may_ask ? AT_JOB_END : QUESTIONS;
	if (identity_is_script(identity)) return killed || !notices->has_extern ? AT_SCRIPT_END : QUESTIONS;
	// Without a script or an extern step, nobody else would learn that the job has run out of time.
	bool alone = !inquiry->board.shared && !identity->facts.under_script && identity->facts.on_first_node;
	return killed && (notices->may_ask || (alone && is_old(identity))) ? AT_FIRST_END : QUESTIONS;
}

// Steps that end together share one request. Returns whether this step made it.
static bool ask_or_await(struct inquiry *inquiry, enum question question) {
	struct answer *answer = &inquiry->board.notices->answers[question];
	bool ours = start_asking(inquiry, question);
	if (ours) {
		errand_finish(&inquiry->errand, timeout_ms(inquiry));
		answer->given_up = true;
	}
	int64_t deadline = monotonic_ms() + timeout_ms(inquiry);
	while (question == AT_FIRST_END && board_progress(&answer->progress) == CLAIMED && !answer->given_up &&
		monotonic_ms() < deadline)
		usleep(2000);
	inquiry_update(inquiry);
	return ours;
}

const char *inquiry_conclude(struct inquiry *inquiry, bool killed) {
	if (!inquiry->board.notices) return NULL;
	const struct ending *ending = &inquiry->identity->description.ending;
	bool controller_answers = errand_finish(&inquiry->errand, timeout_ms(inquiry));
	inquiry_update(inquiry);
	enum question question = last_question(inquiry, killed);
	if (question == QUESTIONS || ending->state[0] || !controller_answers) return ending_cause(ending);

	bool ours = ask_or_await(inquiry, AT_FIRST_END);
	if (ours && inquiry->board.notices->answers[AT_FIRST_END].step_timed_out) return "TIMEOUT";
	if (!ours && !ending->state[0] && question != AT_FIRST_END) ask_or_await(inquiry, question);
	return ending_cause(ending);
}

void inquiry_close(struct inquiry *inquiry) {
	errand_finish(&inquiry->errand, 0);
	board_close(&inquiry->board);
}
