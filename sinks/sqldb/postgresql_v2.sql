-- Databases were made from this file: a change belongs in a new migration.
-- A node that finds a record missing from before this time does not take that for a loss.
ALTER TABLE acctd_schema ADD COLUMN pruned_before_ms BIGINT;
CREATE INDEX ranks_running ON ranks (sort_key) WHERE state='RUNNING';
CREATE TABLE rank_histories (
  rank_id {id} PRIMARY KEY,
  uid BIGINT NOT NULL,
  last_ms BIGINT NOT NULL,
  samples JSON NOT NULL
);
