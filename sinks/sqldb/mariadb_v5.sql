-- Databases were made from this file: a change belongs in a new migration.
-- The steps that arrived before rolled_up_ms are in job_usage, and the histories from before the other time are gone.
ALTER TABLE acctd_schema ADD COLUMN IF NOT EXISTS rolled_up_ms BIGINT, ADD COLUMN IF NOT EXISTS histories_before_ms BIGINT;
-- The server sets this, and so it holds for the nodes of every release.
ALTER TABLE steps ADD COLUMN IF NOT EXISTS arrived_ms BIGINT NOT NULL DEFAULT (CAST(UNIX_TIMESTAMP(NOW(3))*1000 AS SIGNED));
CREATE INDEX IF NOT EXISTS steps_by_arrival ON steps (arrived_ms);
CREATE INDEX IF NOT EXISTS steps_by_job ON steps (job);
CREATE INDEX IF NOT EXISTS steps_by_user ON steps (uid, ended_at);
CREATE TABLE IF NOT EXISTS job_usage (
  job {id} NOT NULL,
  cluster {id} NOT NULL,
  run {id} NOT NULL,
  attempt BIGINT NOT NULL,
  uid BIGINT NOT NULL,
  origin {id} NOT NULL,
  start_ms BIGINT NOT NULL,
  end_ms BIGINT NOT NULL,
  ran_ms BIGINT,
  steps BIGINT NOT NULL,
  state {id} NOT NULL,
  user_name {text} NOT NULL,
  account {text} NOT NULL,
  partition_name {text} NOT NULL,
  name {text} NOT NULL,
  cpus BIGINT,
  cpu_us BIGINT,
  mem_bytes BIGINT,
  needed_bytes BIGINT,
  gpus BIGINT,
  gpu_busy_us BIGINT,
  nodes {text} NOT NULL,
  PRIMARY KEY (job, cluster, run, attempt, uid, origin, start_ms)
) {options};
CREATE INDEX IF NOT EXISTS job_usage_by_end ON job_usage (end_ms);
CREATE INDEX IF NOT EXISTS job_usage_running ON job_usage (state);
CREATE TABLE IF NOT EXISTS nodes (
  cluster {id} NOT NULL,
  node {id} NOT NULL,
  contact_ms BIGINT NOT NULL,
  caught_up_ms BIGINT,
  heartbeat_ms BIGINT NOT NULL,
  version {text} NOT NULL,
  peak {id} NOT NULL,
  tasks BIGINT,
  backlog BIGINT,
  losses BIGINT,
  last_loss_ms BIGINT,
  problem {text} NOT NULL,
  stopped BOOLEAN NOT NULL,
  PRIMARY KEY (cluster, node)
) {options};
