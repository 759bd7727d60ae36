-- The removed machine is a Node again.
ALTER TABLE removals ADD COLUMN returned BIGINT NOT NULL DEFAULT 0;
CREATE INDEX removals_returned ON removals (id) WHERE returned = 1;
