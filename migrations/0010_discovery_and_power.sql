-- 0 for an enrollment, 1 for a rehearsal and 2 for an erasure, whose `cluster` is empty.
ALTER TABLE enrollments RENAME COLUMN rehearsal TO kind;
CREATE INDEX enrollments_erasing ON enrollments (id) WHERE kind = 2;
-- The machine that it has taken, or that its request names.
ALTER TABLE enrollments ADD COLUMN machine_id TEXT;
CREATE INDEX enrollments_by_machine ON enrollments (machine_id, active) WHERE machine_id IS NOT NULL;

CREATE TABLE power_actions (
    id TEXT PRIMARY KEY, version BIGINT NOT NULL, sealed TEXT NOT NULL,
    machine_id TEXT NOT NULL,
    running BIGINT NOT NULL
);
CREATE INDEX power_actions_by_machine ON power_actions (machine_id, id);
CREATE INDEX power_actions_running ON power_actions (id) WHERE running = 1;

CREATE TABLE discoveries (
    id TEXT PRIMARY KEY, version BIGINT NOT NULL, sealed TEXT NOT NULL,
    running BIGINT NOT NULL
);
