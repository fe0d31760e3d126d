-- Databases were made from this file: a change belongs in a new migration.
-- A node that finds a record missing from before this time does not take that for a loss.
ALTER TABLE acctd_schema ADD COLUMN IF NOT EXISTS pruned_before_ms BIGINT;
CREATE INDEX IF NOT EXISTS ranks_by_state ON ranks (state);
CREATE TABLE IF NOT EXISTS rank_histories (
  rank_id {id} PRIMARY KEY,
  uid BIGINT NOT NULL,
  last_ms BIGINT NOT NULL,
  samples {text} NOT NULL
) {options};
