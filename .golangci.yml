version: "2"

run:
  build-tags: [guest, slurm, soak, manpages]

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
    # The layers of docs/internals/architecture.md. Tests may import what they like.
    depguard:
      rules:
        record:
          files: ["**/record/*.go", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd, desc: record imports nothing of ours}
        store:
          files: ["**/store/**", "**/internal/base/schema/**", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd/sampler, desc: the store never reads the kernel}
            - {pkg: github.com/acctd/acctd/sinks, desc: data flows from the store to the sinks}
            - {pkg: github.com/acctd/acctd/gather, desc: data flows from gather to the store}
        sampler:
          files: ["**/sampler/**", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd/store, desc: the sampler only reads the kernel}
            - {pkg: github.com/acctd/acctd/sinks, desc: the sampler only reads the kernel}
            - {pkg: github.com/acctd/acctd/gather, desc: data flows from the sampler to gather}
        gather:
          files: ["**/gather/**", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd/sinks, desc: a dead server must not be able to touch a job}
        readers:
          files: ["**/sinks/**", "**/internal/output/report/**", "**/internal/analysis/outlier/**", "**/internal/output/sacct/**", "**/internal/output/listing/**", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd/gather, desc: sinks and reports read records and never the kernel}
            - {pkg: github.com/acctd/acctd/sampler, desc: sinks and reports read records and never the kernel}
        libraries:
          files: ["**/gather/**", "**/sinks/**", "**/sampler/**", "**/store/**", "!$test"]
          deny:
            - {pkg: github.com/acctd/acctd/internal/node/daemon, desc: libraries stand below the program}
            - {pkg: github.com/acctd/acctd/internal/node/config, desc: libraries stand below the program}
            - {pkg: github.com/acctd/acctd/internal/output/report, desc: libraries stand below the program}
            - {pkg: github.com/acctd/acctd/internal/analysis/outlier, desc: libraries stand below the program}
        cgroups:
          files: ["!**/gather/internal/hierarchy/**", "!**/internal/dev/testenv/**", "!$test"]
          deny:
            - {pkg: github.com/containerd/cgroups, desc: only gather/internal/hierarchy makes or removes a cgroup}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
