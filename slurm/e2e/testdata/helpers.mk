# What the tests need besides the plugins. Read after slurm/Makefile.
helpers: $(OUT)/adopt $(OUT)/counters/acct_gather_energy_mock.so $(OUT)/counters/acct_gather_filesystem_mock.so $(OUT)/counters/gpu_generic.so

$(OUT)/adopt: e2e/testdata/adopt.c
	$(CC) $(flags) -o $@ $< -L$(PLUGINDIR) -Wl,-rpath,$(PLUGINDIR) -lslurmfull

$(OUT)/counters/%.so: e2e/testdata/counters.c abi.h
	mkdir -p $(@D)
	$(CC) $(flags) -I. -shared -fPIC -D'TYPE="$(subst _mock,/mock,$(subst gpu_,gpu/,$*))"' -o $@ $<
