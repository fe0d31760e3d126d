// SPDX-License-Identifier: GPL-2.0-or-later
#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_REPLY_LINE = 8192 };

struct call {
	struct exchange *exchange;
	int fd;
	int64_t deadline;
};

static enum outcome fail(struct call *call, const char *why) {
	COPY_TEXT(call->exchange->why, why);
	return FAILED;
}

static enum outcome fail_errno(struct call *call) {
	char text[128];
	return fail(call, strerror_r(errno, text, sizeof text));
}

static enum outcome await(struct call *call, short event) {
	for (int64_t left; (left = call->deadline - monotonic_ms()) > 0;) {
		int ready = poll(&(struct pollfd){.fd = call->fd, .events = event}, 1, (int)left);
		if (ready > 0) return ANSWERED;
		if (ready < 0 && errno != EINTR) return fail_errno(call);
	}
	snprintf(call->exchange->why, sizeof call->exchange->why, "no answer in %d ms", call->exchange->timeout_ms);
	return TIMED_OUT;
}

// The socket does not block, so a daemon whose queue of connections is full makes this fail at once.
static enum outcome dial(struct call *call) {
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	if (strlen(call->exchange->socket) >= sizeof address.sun_path) return fail(call, "the socket's path is too long");
	COPY_TEXT(address.sun_path, call->exchange->socket);

	struct ucred peer;
	socklen_t size = sizeof peer;
	call->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (call->fd < 0 || connect(call->fd, (struct sockaddr *)&address, sizeof address) != 0 ||
		getsockopt(call->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
		return fail_errno(call);
	// The listener's figures go into the cluster's accounts, so an ordinary user must not be able to supply them.
	if (peer.uid != 0 && peer.uid != geteuid()) return fail(call, "the listener is not root");
	return ANSWERED;
}

static ssize_t send_part(int fd, const char *bytes, size_t length, int attached) {
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control;
	struct iovec part = {.iov_base = (void *)bytes, .iov_len = length};
	struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
	if (attached >= 0) {
		memset(&control, 0, sizeof control);
		control.header.cmsg_len = CMSG_LEN(sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.space + CMSG_LEN(0), &attached, sizeof attached);
		message.msg_control = &control;
		message.msg_controllen = sizeof control;
	}
	return sendmsg(fd, &message, MSG_NOSIGNAL);
}

static enum outcome send_request(struct call *call, int attached) {
	const struct json *request = call->exchange->request;
	enum outcome outcome = ANSWERED;
	for (size_t done = 0; done < request->length && outcome == ANSWERED;) {
		ssize_t sent = send_part(call->fd, request->text + done, request->length - done, done ? -1 : attached);
		if (sent >= 0) done += (size_t)sent;
		else outcome = errno == EAGAIN || errno == EINTR ? await(call, POLLOUT) : fail_errno(call);
	}
	return outcome;
}

static enum outcome send_with_attachment(struct call *call) {
	const struct json *attachment = call->exchange->attachment;
	if (!attachment) return send_request(call, -1);
	int file = memfd_create("acctd-step", MFD_CLOEXEC);
	if (file < 0) return fail_errno(call);
	enum outcome outcome =
		write_all(file, attachment->text, attachment->length) ? send_request(call, file) : fail_errno(call);
	close(file);
	return outcome;
}

static bool starts_with(const char *line, const char *prefix) { return strncmp(line, prefix, strlen(prefix)) == 0; }

static enum outcome take_reply(struct call *call, const char *line) {
	struct exchange *exchange = call->exchange;
	if (starts_with(line, "{\"ok\":true")) {
		json_get_text(line, "id", exchange->id, sizeof exchange->id);
		return ANSWERED;
	}
	if (!starts_with(line, "{\"ok\":false")) return fail(call, "the reply is not acctd's protocol");
	char code[32];
	json_get_text(line, "code", code, sizeof code);
	json_get_text(line, "error", exchange->why, sizeof exchange->why);
	return strcmp(code, "not_found") == 0 ? UNKNOWN_STEP : FAILED;
}

static enum outcome receive(struct call *call) {
	char buffer[MAX_REPLY_LINE];
	for (size_t held = 0; held < sizeof buffer;) {
		enum outcome outcome = await(call, POLLIN);
		if (outcome != ANSWERED) return outcome;
		ssize_t got = recv(call->fd, buffer + held, sizeof buffer - held, 0);
		if (got < 0 && (errno == EAGAIN || errno == EINTR)) continue;
		if (got < 0) return fail_errno(call);
		if (got == 0) return fail(call, "it hung up");

		char *line = buffer, *limit = buffer + held + got;
		for (char *end; (end = memchr(line, '\n', (size_t)(limit - line))); line = end + 1) {
			*end = '\0';
			if (!starts_with(line, "{\"row\":")) return take_reply(call, line);
			if (call->exchange->row) call->exchange->row(call->exchange->context, line);
		}
		held = (size_t)(limit - line);
		memmove(buffer, line, held);
	}
	return fail(call, "a line of the reply is too long");
}

enum outcome client_call(struct exchange *exchange) {
	struct call call = {.exchange = exchange, .fd = -1, .deadline = monotonic_ms() + exchange->timeout_ms};
	if (exchange->request->broken || (exchange->attachment && exchange->attachment->broken))
		return fail(&call, "out of memory");
	enum outcome outcome = dial(&call);
	if (outcome == ANSWERED) outcome = send_with_attachment(&call);
	if (outcome == ANSWERED) outcome = receive(&call);
	if (call.fd >= 0) {
		// A child that slurmstepd forks meanwhile shares the socket. The daemon must still see us give up.
		shutdown(call.fd, SHUT_RDWR);
		close(call.fd);
	}
	return outcome;
}
