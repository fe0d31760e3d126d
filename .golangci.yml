version: "2"

run:
  build-tags: [guest, slurm, soak, upgrade, manpages]

linters:
  default: standard
  enable: [depguard, errorlint, forbidigo, gocritic, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - {pattern: '^(t|tb|b|f)\.Skip', msg: "use testenv.Need, which fails in CI"}
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: var-naming
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
    # The floors of docs/internals/architecture.md. Each rule lists all of our packages that a floor may
    # import: in lax mode, an allowed prefix wins over the denial of the module. Tests may import anything.
    depguard:
      rules:
        record:
          list-mode: lax
          files: ["${base-path}/record/*.go", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd, desc: "record imports nothing of ours"}
        base:
          list-mode: lax
          files: ["${base-path}/internal/base/**", "!$test"]
          allow:
            - github.com/acctd/acctd/record
            - github.com/acctd/acctd/internal/base
          deny:
            - {pkg: github.com/acctd/acctd, desc: "internal/base stands on record alone"}
        store:
          list-mode: lax
          files: ["${base-path}/store/**", "!$test"]
          allow:
            - github.com/acctd/acctd/record
            - github.com/acctd/acctd/internal/base
            - github.com/acctd/acctd/store
          deny:
            - {pkg: github.com/acctd/acctd, desc: "the store knows neither the kernel nor its own users"}
        sampler:
          list-mode: lax
          files: ["${base-path}/sampler/**", "!$test"]
          allow:
            - github.com/acctd/acctd/record
            - github.com/acctd/acctd/internal/base
            - github.com/acctd/acctd/sampler
          deny:
            - {pkg: github.com/acctd/acctd, desc: "the sampler knows only the kernel"}
        sinks:
          list-mode: lax
          files: ["${base-path}/sinks/**", "!$test"]
          allow:
            - github.com/acctd/acctd/record
            - github.com/acctd/acctd/internal/base
            - github.com/acctd/acctd/store
            - github.com/acctd/acctd/sinks
          deny:
            - {pkg: github.com/acctd/acctd, desc: "sinks read the store, and never the kernel"}
        gather:
          list-mode: lax
          files: ["${base-path}/gather/**", "!$test"]
          allow:
            - github.com/acctd/acctd/record
            - github.com/acctd/acctd/internal/base
            - github.com/acctd/acctd/store
            - github.com/acctd/acctd/sampler
            - github.com/acctd/acctd/gather
          deny:
            - {pkg: github.com/acctd/acctd, desc: "gather imports no sink, so that a dead server cannot touch a job"}
        analysis:
          list-mode: lax
          files: ["${base-path}/internal/analysis/**", "!$test"]
          allow:
            - github.com/acctd/acctd/record
            - github.com/acctd/acctd/internal/base
            - github.com/acctd/acctd/store
            - github.com/acctd/acctd/internal/analysis
          deny:
            - {pkg: github.com/acctd/acctd, desc: "analysis takes records and gives findings: no text, and no kernel"}
        output:
          list-mode: lax
          files: ["${base-path}/internal/output/**", "!$test"]
          allow:
            - github.com/acctd/acctd/record
            - github.com/acctd/acctd/internal/base
            - github.com/acctd/acctd/store
            - github.com/acctd/acctd/internal/analysis
            - github.com/acctd/acctd/internal/output
          deny:
            - {pkg: github.com/acctd/acctd, desc: "output takes findings and records, and never reads the kernel"}
        program:
          files: ["${base-path}/internal/node/**", "${base-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd/internal/dev, desc: "internal/dev is for tests and benchmarks"}
        static:
          files: ["!${base-path}/cmd/acctd-nvml/**", "!${base-path}/internal/base/devices/nvml/**", "!${base-path}/internal/dev/gpuload/**"]
          deny:
            - {pkg: github.com/ebitengine/purego, desc: it would make acctd dynamic}
            - {pkg: github.com/acctd/acctd/internal/base/devices/nvml, desc: it would make acctd dynamic}
        cgroups:
          files: ["!${base-path}/gather/internal/hierarchy/**", "!${base-path}/internal/dev/testenv/**", "!$test"]
          deny:
            - {pkg: github.com/containerd/cgroups, desc: only gather/internal/hierarchy makes or removes a cgroup}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
