-- SQL cannot read sealed records, so each new column starts out with a value that selects too many rows, and the query
-- that uses it looks at the records. A row gets its exact value when it is next written.

-- The identity of the machine whose disk it was permitted to write.
ALTER TABLE enrollments ADD COLUMN written_machine TEXT;
UPDATE enrollments SET written_machine = (SELECT identity FROM hosts WHERE hosts.id = enrollments.host_id)
    WHERE host_id IS NOT NULL;
CREATE INDEX enrollments_by_written_machine ON enrollments (written_machine) WHERE written_machine IS NOT NULL;

-- It is a reinstall that has left the queue and not ended.
ALTER TABLE enrollments ADD COLUMN reinstalling BIGINT NOT NULL DEFAULT 0;
UPDATE enrollments SET reinstalling = 1 WHERE active = 1 AND state <> 'queued';
CREATE INDEX enrollments_reinstalling ON enrollments (id) WHERE reinstalling = 1;

-- An empty hostname stands for any. Earlier removals did not record their machine.
ALTER TABLE removals ADD COLUMN hostname TEXT NOT NULL DEFAULT '';
ALTER TABLE removals ADD COLUMN identity TEXT;
CREATE INDEX removals_by_name ON removals (hostname);
CREATE INDEX removals_by_identity ON removals (identity) WHERE identity IS NOT NULL;

-- Its BMC's host and port, as in `pins`. An empty one stands for any.
ALTER TABLE hosts ADD COLUMN bmc TEXT DEFAULT '';
CREATE INDEX hosts_by_bmc ON hosts (bmc);

-- Zero for a row that only remembers when its device was forgotten.
ALTER TABLE source_devices ADD COLUMN listed BIGINT NOT NULL DEFAULT 1;

-- Set when its enrollment is written after it has ended, and cleared once NetBox has been told.
ALTER TABLE source_devices ADD COLUMN may_have_news BIGINT NOT NULL DEFAULT 0;
UPDATE source_devices SET may_have_news = 1 WHERE followed_enrollment IS NOT NULL;
DROP INDEX source_devices_followed;
CREATE INDEX source_devices_by_enrollment ON source_devices (followed_enrollment) WHERE followed_enrollment IS NOT NULL;
CREATE INDEX source_devices_with_news ON source_devices (source, may_have_news) WHERE may_have_news = 1;

-- Lists that are narrowed to a name or a cluster page in index order.
CREATE INDEX enrollments_by_cluster_and_name ON enrollments (cluster, hostname, id);
CREATE INDEX hosts_by_name ON hosts (hostname, id);
CREATE INDEX hosts_by_cluster ON hosts (cluster, id);
