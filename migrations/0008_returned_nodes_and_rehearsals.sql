-- The removed machine is a Node again.
ALTER TABLE removals ADD COLUMN returned BIGINT NOT NULL DEFAULT 0;
CREATE INDEX removals_returned ON removals (id) WHERE returned = 1;

ALTER TABLE enrollments ADD COLUMN rehearsal BIGINT NOT NULL DEFAULT 0;
CREATE INDEX enrollments_rehearsed ON enrollments (id) WHERE rehearsal = 1;
-- Counts leave rehearsals out, and still read no record.
DROP INDEX enrollments_by_cluster;
CREATE INDEX enrollments_by_cluster ON enrollments (cluster, state, id, rehearsal);
DROP INDEX enrollments_to_count;
CREATE INDEX enrollments_to_count ON enrollments (state, hostname, rehearsal);
