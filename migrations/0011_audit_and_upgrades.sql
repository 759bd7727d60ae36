-- The service fills these in for older rows when it opens the database: SQL cannot read their records.
ALTER TABLE events ADD COLUMN kind TEXT;
ALTER TABLE events ADD COLUMN hostname TEXT;
ALTER TABLE events ADD COLUMN actor TEXT;
CREATE INDEX events_by_kind ON events (kind, seq);
CREATE INDEX events_by_hostname ON events (hostname, seq) WHERE hostname IS NOT NULL;
CREATE INDEX events_by_actor ON events (actor, seq) WHERE actor IS NOT NULL;

ALTER TABLE hosts ADD COLUMN node_pool TEXT;
-- `node` for a host that is one, `out` for one that was or is leaving, and `new` for one that never was.
ALTER TABLE hosts ADD COLUMN standing TEXT;
-- The version and configuration that a node was installed with. Empty for an adopted one.
ALTER TABLE hosts ADD COLUMN software TEXT;
CREATE INDEX hosts_by_pool ON hosts (node_pool, id);
CREATE INDEX hosts_by_software ON hosts (cluster, node_pool, software, id);
CREATE INDEX hosts_to_fill_in ON hosts (id) WHERE standing IS NULL;

-- How an enrolled host differs from its row.
ALTER TABLE plan_rows ADD COLUMN would_update BIGINT NOT NULL DEFAULT 0;
ALTER TABLE plan_rows ADD COLUMN needs_reinstall BIGINT NOT NULL DEFAULT 0;
