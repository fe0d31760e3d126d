-- Roles with the least privilege for acctd's database, on MariaDB 10.6 or later. It assumes that
-- the database is called acct. Run this as an administrator after `acctd migrate`, and again after
-- each later one. Then make the logins:
--
--   CREATE USER node IDENTIFIED BY '...';  GRANT acctd_node TO node;   SET DEFAULT ROLE acctd_node FOR node;
--   CREATE USER reader IDENTIFIED BY '...'; GRANT acctd_operator TO reader; SET DEFAULT ROLE acctd_operator FOR reader;
--
-- Users need none where a daemon reads for them. One who is to use SQL gets:
--
--   CREATE USER alice IDENTIFIED BY '...'; GRANT acctd_user TO alice;  SET DEFAULT ROLE acctd_user FOR alice;
--   INSERT INTO acct.logins VALUES ('alice', 1000);
--
-- MariaDB has no row security, so users read through views: --db mysql://alice@db/acct_own

CREATE ROLE IF NOT EXISTS acctd_node;
CREATE ROLE IF NOT EXISTS acctd_operator;
CREATE ROLE IF NOT EXISTS acctd_user;

-- The uids whose records a login may see. A name in a record is not used: a node may not know it.
CREATE TABLE IF NOT EXISTS acct.logins (
  login VARCHAR(128) NOT NULL, uid BIGINT NOT NULL, PRIMARY KEY (login, uid)
) CHARSET=utf8mb4 COLLATE=utf8mb4_nopad_bin;

-- Nodes add and update records, for which they must read them. They cannot delete any.
GRANT SELECT ON acct.acctd_schema TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON acct.tasks TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON acct.steps TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON acct.histories TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON acct.ranks TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON acct.rank_histories TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON acct.programs TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON acct.nodes TO acctd_node;

-- Operators read all records.
GRANT SELECT ON acct.* TO acctd_operator;

-- Users read their own. In a view CURRENT_USER() is its definer; USER() is the client, as login@host.
CREATE DATABASE IF NOT EXISTS acct_own;
CREATE OR REPLACE VIEW acct_own.uids AS SELECT uid FROM acct.logins
  WHERE login = CONVERT(REGEXP_REPLACE(USER(), '@[^@]*$', '') USING utf8mb4) COLLATE utf8mb4_nopad_bin;
CREATE OR REPLACE VIEW acct_own.acctd_schema AS SELECT * FROM acct.acctd_schema;
CREATE OR REPLACE VIEW acct_own.tasks AS SELECT * FROM acct.tasks WHERE uid IN (SELECT uid FROM acct_own.uids);
CREATE OR REPLACE VIEW acct_own.steps AS SELECT * FROM acct.steps WHERE uid IN (SELECT uid FROM acct_own.uids);
CREATE OR REPLACE VIEW acct_own.histories AS SELECT * FROM acct.histories WHERE uid IN (SELECT uid FROM acct_own.uids);
CREATE OR REPLACE VIEW acct_own.samples AS SELECT * FROM acct.samples WHERE task_id IN (SELECT task_id FROM acct_own.histories);
CREATE OR REPLACE VIEW acct_own.ranks AS SELECT * FROM acct.ranks WHERE uid IN (SELECT uid FROM acct_own.uids);
CREATE OR REPLACE VIEW acct_own.rank_histories AS SELECT * FROM acct.rank_histories WHERE uid IN (SELECT uid FROM acct_own.uids);
CREATE OR REPLACE VIEW acct_own.programs AS SELECT * FROM acct.programs WHERE uid IN (SELECT uid FROM acct_own.uids);
CREATE OR REPLACE VIEW acct_own.rank_samples AS SELECT * FROM acct.rank_samples WHERE rank_id IN (SELECT rank_id FROM acct_own.rank_histories);
CREATE OR REPLACE VIEW acct_own.job_usage AS SELECT * FROM acct.job_usage WHERE uid IN (SELECT uid FROM acct_own.uids);
CREATE OR REPLACE VIEW acct_own.nodes AS SELECT * FROM acct.nodes;
GRANT SELECT ON `acct\_own`.* TO acctd_user;
