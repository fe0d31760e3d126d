-- Databases were made from this file: a change belongs in a new migration.
CREATE INDEX ranks_running ON ranks (sort_key) WHERE state='RUNNING';
-- A process of the first release may have had the store open since before this migration. It takes
-- samples in a later encoding for damaged ones, and its fold would delete them. It does not set
-- heads.folding, so this trigger undoes its folds, and its polls wait for a newer process.
ALTER TABLE heads ADD COLUMN folding INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER only_newer_folds BEFORE DELETE ON polls WHEN (SELECT folding FROM heads)=0
BEGIN SELECT RAISE(ABORT, 'a newer acctd has migrated this store'); END;
