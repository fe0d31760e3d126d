# Read by scripts/package, from the directory that it fills.
name: acctd
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
maintainer: The acctd authors
license: MIT AND GPL-2.0-or-later
description: |
  Per-task accounting for HPC nodes
  Records the true peak memory, CPU time and I/O of every rank of a job, under
  Slurm, MPI launchers or on its own, and feeds them to SQL and InfluxDB.
umask: 0o022
contents:
  - {src: acctd, dst: /usr/bin/acctd}
  - {src: acctd-nvml, dst: /usr/bin/acctd-nvml}
  - {src: packaging/acctd-build-slurm-plugin, dst: /usr/sbin/acctd-build-slurm-plugin}
  - {src: packaging/acctd-job-summary, dst: /usr/sbin/acctd-job-summary}
  - {src: packaging/acctd.service, dst: /usr/lib/systemd/system/acctd.service}
  - {dst: /etc/acctd, type: dir, packager: rpm}
  - {src: packaging/acctd.toml, dst: /etc/acctd/acctd.toml, type: config|noreplace}
  - {src: share, dst: /usr/share/acctd, type: tree}
  - {src: doc, dst: /usr/share/doc/acctd, type: tree}
  - {src: man/*, dst: /usr/share/man/man1/}
  - {src: completion/bash, dst: /usr/share/bash-completion/completions/acctd}
  - {src: completion/fish, dst: /usr/share/fish/vendor_completions.d/acctd.fish}
  - {src: completion/zsh, dst: /usr/share/zsh/vendor-completions/_acctd, packager: deb}
  - {src: completion/zsh, dst: /usr/share/zsh/site-functions/_acctd, packager: rpm}
overrides:
  rpm:
    depends: [/bin/sh] # for the scripts; Debian's shell is always there
scripts:
  postinstall: packaging/scripts/postinstall
  preremove: packaging/scripts/preremove
  postremove: packaging/scripts/postremove
