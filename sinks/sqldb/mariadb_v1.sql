-- Databases were made from this file: a change belongs in a new migration.
CREATE INDEX IF NOT EXISTS tasks_by_state ON tasks (state);
CREATE INDEX IF NOT EXISTS steps_by_state ON steps (state);
CREATE INDEX IF NOT EXISTS steps_by_raw ON steps (job_raw(20));
CREATE TABLE IF NOT EXISTS histories (
  task_id {id} PRIMARY KEY,
  uid BIGINT NOT NULL,
  last_ms BIGINT NOT NULL,
  samples {text} NOT NULL
) {options};
CREATE SQL SECURITY INVOKER VIEW IF NOT EXISTS samples AS SELECT task_id,
  TIMESTAMP '1970-01-01 00:00:00' + INTERVAL s.ms * 1000 MICROSECOND AS sampled_at,
  s.rss_bytes, s.shared_bytes, s.cache_bytes, s.max_rss_bytes, s.cpu_user_us,
  s.cpu_system_us, s.read_bytes, s.write_bytes, s.major_faults, s.processes
FROM histories, JSON_TABLE(histories.samples, '$[*]' COLUMNS (
  ms BIGINT PATH '$[0]',
  rss_bytes BIGINT PATH '$[1]',
  shared_bytes BIGINT PATH '$[2]',
  cache_bytes BIGINT PATH '$[3]',
  max_rss_bytes BIGINT PATH '$[4]',
  cpu_user_us BIGINT PATH '$[5]',
  cpu_system_us BIGINT PATH '$[6]',
  read_bytes BIGINT PATH '$[7]',
  write_bytes BIGINT PATH '$[8]',
  major_faults BIGINT PATH '$[9]',
  processes BIGINT PATH '$[10]'
)) AS s;
