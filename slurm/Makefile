# Builds the plugins against the installed Slurm's public headers. See docs/reference/slurm.md.
#
#   make [SLURM_PREFIX=/opt/slurm] [OUT=DIR]
#   make install [PLUGINDIR=DIR] [DESTDIR=DIR]
#   make check       the code that needs no Slurm, under the sanitizers

SLURM_PREFIX ?= /usr
OUT ?= .
CFLAGS ?= -O2 -g
PLUGINDIR ?= $(patsubst %/,%,$(dir $(firstword $(wildcard $(addsuffix /jobacct_gather_cgroup.so, \
	$(SLURM_PREFIX)/lib64/slurm $(SLURM_PREFIX)/lib/slurm $(SLURM_PREFIX)/lib/*/slurm $(SLURM_PREFIX)/lib/*/slurm-wlm)))))

flags := -std=gnu11 -D_GNU_SOURCE -pthread -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes -Werror
slurm := -isystem $(SLURM_PREFIX)/include
# Only slurmstepd has all the functions that we call, so binding must be lazy, whatever LDFLAGS say.
shared := -shared -fPIC -fvisibility=hidden -fplt -Wl,-z,lazy -Wl,-z,nodelete

portable := base.c board.c cgroup.c client.c description.c exits.c identity.c isolate.c json.c link.c report.c settings.c spool.c task.c usage.c
gather := $(filter-out spank.c,$(wildcard *.c))
plugins := $(OUT)/jobacct_gather_acctd.so $(OUT)/spank_acctd.so
stamp := $(OUT)/slurm-version.stamp

all: $(plugins)

# Packages keep their files' old times, so an upgrade of Slurm shows only in its version.
$(stamp): FORCE
	@[ -f $(SLURM_PREFIX)/include/slurm/slurm.h ] || \
		{ echo "Slurm's headers are not in $(SLURM_PREFIX)/include: install libslurm-dev or slurm-devel, or set SLURM_PREFIX" >&2; exit 1; }
	@$(CC) $(slurm) $(CPPFLAGS) -Wfatal-errors -fsyntax-only -x c -include abi.h /dev/null
	@version=$$(echo SLURM_VERSION_NUMBER | $(CC) $(slurm) $(CPPFLAGS) -include slurm/slurm_version.h -E -P -); \
		[ "$$version" = "$$(cat $@ 2>/dev/null)" ] || echo "$$version" >$@

# spank_acctd.so finds the other by its soname.
$(OUT)/jobacct_gather_acctd.so: $(gather) $(wildcard *.h) $(stamp)
	$(CC) $(flags) $(slurm) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $(shared) -Wl,-soname,$(@F) -o $@ $(gather) -ldl

$(OUT)/spank_acctd.so: spank.c base.c base.h hooks.h $(stamp)
	$(CC) $(flags) $(slurm) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $(shared) -o $@ spank.c base.c -ldl

# install replaces a file rather than writing into it, which running steps survive.
install: $(plugins)
	$(if $(PLUGINDIR),,$(error Slurm's plugins are not under $(SLURM_PREFIX): set PLUGINDIR))
	install -D -m 644 -t $(DESTDIR)$(PLUGINDIR) $(plugins)

$(OUT)/sanitized.test: $(wildcard test/*_test.c) test/check.h $(portable) $(wildcard *.h)
	$(CC) $(flags) -I. -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -o $@ $(filter %.c,$^) -ldl

check: $(OUT)/sanitized.test
	$(OUT)/sanitized.test

clean:
	rm -f $(plugins) $(stamp) $(OUT)/sanitized.test

.PHONY: all install check clean FORCE
