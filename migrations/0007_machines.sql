-- `stamp` is the number of the last commit that gave the record a place in the order of commits. The sealed record
-- cannot hold that number itself, since it is known only inside the transaction.
CREATE TABLE machines (
    id TEXT PRIMARY KEY, version BIGINT NOT NULL, sealed TEXT NOT NULL,
    stamp BIGINT NOT NULL DEFAULT 0,
    identity TEXT UNIQUE,
    uuid TEXT,
    serial TEXT,
    second_serial TEXT,
    -- Set only if its BMC shows neither UUID nor serial.
    endpoint TEXT,
    -- Its BMC's host and port, as in `pins`.
    bmc TEXT,
    credential TEXT
);
CREATE INDEX machines_by_uuid ON machines (uuid);
CREATE INDEX machines_by_serial ON machines (serial);
CREATE INDEX machines_by_second_serial ON machines (second_serial);
CREATE INDEX machines_by_endpoint ON machines (endpoint);
CREATE INDEX machines_by_bmc ON machines (bmc);

-- The records themselves are converted by the service, which has the key. With these columns gone, a replica of the
-- earlier release can no longer write them.
ALTER TABLE hosts RENAME COLUMN identity TO machine_id;
ALTER TABLE hosts ADD COLUMN stamp BIGINT NOT NULL DEFAULT 0;
DROP INDEX hosts_by_bmc;
ALTER TABLE hosts DROP COLUMN bmc;
ALTER TABLE hosts DROP COLUMN credential;

DROP INDEX enrollments_by_written_machine;
ALTER TABLE enrollments DROP COLUMN written_machine;
-- Its clean-up waits for another login.
ALTER TABLE enrollments ADD COLUMN parked BIGINT NOT NULL DEFAULT 0;
CREATE INDEX enrollments_parked ON enrollments (id) WHERE parked = 1;
-- It has ended, and its clean-up has failed.
ALTER TABLE enrollments ADD COLUMN stuck BIGINT NOT NULL DEFAULT 0;

DROP INDEX removals_by_identity;
ALTER TABLE removals DROP COLUMN identity;
