-- Any machine that boots from the network asks, and must not cost a look at every enrollment.
ALTER TABLE enrollments ADD COLUMN awaits_ipxe BIGINT NOT NULL DEFAULT 0;
CREATE INDEX enrollments_awaiting_ipxe ON enrollments (id) WHERE awaits_ipxe = 1;
