-- Roles with the least privilege for acctd's database, on PostgreSQL 15 or later.
-- Run this in the database after `acctd migrate`, as its owner with the right to create roles.
-- Run it again after each later migration. Then make the logins:
--
--   CREATE ROLE node LOGIN PASSWORD '...' IN ROLE acctd_node;
--   CREATE ROLE reader LOGIN PASSWORD '...' IN ROLE acctd_operator;
--
-- Users need none where a daemon reads for them. One who is to use SQL gets:
--
--   CREATE ROLE alice LOGIN IN ROLE acctd_user;
--   INSERT INTO logins VALUES ('alice', 1000);

DO $$
DECLARE wanted TEXT;
BEGIN
  FOREACH wanted IN ARRAY ARRAY['acctd_node', 'acctd_operator', 'acctd_user'] LOOP
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = wanted) THEN
      EXECUTE format('CREATE ROLE %I NOLOGIN', wanted);
    END IF;
  END LOOP;
END $$;

-- The uids whose records a login may see. A name in a record is not used: a node may not know it.
CREATE TABLE IF NOT EXISTS logins (login NAME NOT NULL, uid BIGINT NOT NULL, PRIMARY KEY (login, uid));

-- Nodes add and update records, for which they must read them. They cannot delete any.
GRANT SELECT ON acctd_schema TO acctd_node;
GRANT SELECT, INSERT, UPDATE ON tasks, steps, histories, ranks, rank_histories, programs, nodes TO acctd_node;

-- Operators read all records, and users their own.
GRANT SELECT ON acctd_schema, tasks, steps, histories, samples, ranks, rank_histories, rank_samples, programs,
  job_usage, nodes, logins TO acctd_operator, acctd_user;
ALTER VIEW samples SET (security_invoker = true);
ALTER VIEW rank_samples SET (security_invoker = true);

DO $$
DECLARE guarded TEXT;
BEGIN
  SET LOCAL client_min_messages = warning; -- At the first run, each DROP would say that it found nothing.
  FOREACH guarded IN ARRAY ARRAY['tasks', 'steps', 'histories', 'ranks', 'rank_histories', 'programs', 'job_usage', 'logins'] LOOP
    EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', guarded);
    EXECUTE format('DROP POLICY IF EXISTS everything ON %I', guarded);
    EXECUTE format('CREATE POLICY everything ON %I TO acctd_node, acctd_operator USING (true)', guarded);
    EXECUTE format('DROP POLICY IF EXISTS own ON %I', guarded);
    EXECUTE format('CREATE POLICY own ON %I FOR SELECT TO acctd_user USING (%s)', guarded,
      CASE guarded
        WHEN 'logins' THEN 'login = current_user'
        ELSE 'uid = ANY (ARRAY(SELECT uid FROM logins WHERE login = current_user))'
      END);
  END LOOP;
END $$;
