-- Databases were made from this file: a change belongs in a new migration.
CREATE INDEX tasks_running ON tasks (sort_key) WHERE state='RUNNING';
CREATE INDEX steps_running ON steps (sort_key) WHERE state='RUNNING';
CREATE INDEX steps_by_raw ON steps USING hash (job_raw) WHERE job_raw<>job;
CREATE TABLE histories (
  task_id {id} PRIMARY KEY,
  uid BIGINT NOT NULL,
  last_ms BIGINT NOT NULL,
  samples JSON NOT NULL
);
CREATE VIEW samples AS SELECT task_id,
  to_timestamp((s->>0)::BIGINT / 1000.0) AS sampled_at,
  (s->>1)::BIGINT AS rss_bytes,
  (s->>2)::BIGINT AS shared_bytes,
  (s->>3)::BIGINT AS cache_bytes,
  (s->>4)::BIGINT AS max_rss_bytes,
  (s->>5)::BIGINT AS cpu_user_us,
  (s->>6)::BIGINT AS cpu_system_us,
  (s->>7)::BIGINT AS read_bytes,
  (s->>8)::BIGINT AS write_bytes,
  (s->>9)::BIGINT AS major_faults,
  (s->>10)::BIGINT AS processes
FROM histories, json_array_elements(histories.samples) AS s;
