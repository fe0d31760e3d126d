defaults:
  auto_base_path: true
  base_path: /var/tmp/namespaces
  dirs: /dev/shm
  clone_ns_flags:
    - CLONE_NEWPID
