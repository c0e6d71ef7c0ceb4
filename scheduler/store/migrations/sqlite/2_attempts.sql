-- From here on, values are sealed in version 2 (see database/record.rs).

-- The attempts of commands, but for those that succeeded at once.
CREATE TABLE attempts (
    job BIGINT NOT NULL,
    task BIGINT NOT NULL,
    number BIGINT NOT NULL,
    record BLOB NOT NULL,
    log BLOB NOT NULL,
    -- Its small outputs, end to end.
    payload BLOB NOT NULL,
    PRIMARY KEY (job, task, number)
);

CREATE TABLE checkpoints (
    job BIGINT NOT NULL,
    task BIGINT NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (job, task)
);

CREATE TABLE references_by_task (
    job BIGINT NOT NULL,
    digest BLOB NOT NULL REFERENCES blobs,
    -- The task whose checkpoint holds the blob, or -1 for a blob that lasts as long as the job.
    task BIGINT NOT NULL,
    PRIMARY KEY (job, digest, task)
) WITHOUT ROWID;
INSERT INTO references_by_task SELECT job, digest, -1 FROM job_blobs;
DROP TABLE job_blobs;
ALTER TABLE references_by_task RENAME TO job_blobs;
CREATE INDEX job_blobs_by_digest ON job_blobs (digest);
