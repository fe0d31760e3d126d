-- Databases were made from this file: a change belongs in a new migration.
CREATE INDEX tasks_running ON tasks (sort_key) WHERE state='RUNNING';
CREATE INDEX steps_running ON steps (sort_key) WHERE state='RUNNING';
CREATE INDEX steps_by_raw ON steps (job_raw);
CREATE TABLE heads (records INTEGER NOT NULL, polls INTEGER NOT NULL);
INSERT INTO heads VALUES (0, 0);
CREATE TABLE polls (
  seq INTEGER PRIMARY KEY,
  step INTEGER NOT NULL,
  at INTEGER NOT NULL,
  samples INTEGER NOT NULL,
  data BLOB NOT NULL
);
CREATE INDEX polls_by_step ON polls (step);
CREATE TABLE histories (task_id TEXT PRIMARY KEY, at INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE summed_steps (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE feeds (
  name TEXT PRIMARY KEY,
  seq INTEGER NOT NULL DEFAULT 0,
  set_aside INTEGER NOT NULL DEFAULT 0,
  dropped INTEGER NOT NULL DEFAULT 0,
  missed_at INTEGER,
  memo BLOB
);
CREATE TABLE set_aside (feed TEXT NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, reason TEXT NOT NULL, UNIQUE (id, feed));
